"""PyTorch and Pythae, with our networks and weights."""
