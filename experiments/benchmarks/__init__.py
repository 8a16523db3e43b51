"""gpvae-jax against PyTorch. Run `python -m experiments.benchmarks`."""
