"""The papers' experiments, each a short script on public names."""
