"""Estimates with standard errors, and running moments."""
