"""What the explorer remembers, apart from any widget."""
