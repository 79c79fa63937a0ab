"""Variants of a model, side by side. It works on snapshots, so a saved report is as good as a model."""
