"""A run: its settings, the model built from them, its directory and its checkpoints."""
