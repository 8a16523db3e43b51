"""Reading, splitting and scaling data."""
