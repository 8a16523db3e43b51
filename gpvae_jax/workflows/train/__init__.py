"""`train`: settings, data preparation, warm starts, and the trainer."""
