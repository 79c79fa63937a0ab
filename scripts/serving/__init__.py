"""Fitting the serving constants."""
