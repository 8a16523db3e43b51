"""The types of a table's columns: how they are inferred, stored and shown to the networks."""
