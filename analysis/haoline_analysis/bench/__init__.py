"""Run a real model, and time it."""
