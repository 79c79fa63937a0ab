"""Devices, and what a model would cost on them."""
