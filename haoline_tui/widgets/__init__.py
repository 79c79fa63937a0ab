"""Widgets. Each draws only its visible lines."""
