"""What uses a trained run: `evaluate`, `encode`, `decode`, `reconstruct`, `sample` and `report`."""
