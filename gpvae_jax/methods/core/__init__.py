"""What every method is written with: its parts, its base class, and the model as a pytree."""
