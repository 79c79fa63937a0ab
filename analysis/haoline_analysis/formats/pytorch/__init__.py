"""PyTorch programs, checkpoints and traces."""
