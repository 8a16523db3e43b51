"""Training, evaluating, encoding, sampling and comparing, as Python functions."""
