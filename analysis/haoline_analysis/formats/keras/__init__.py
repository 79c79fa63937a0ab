"""Keras .keras and .h5 files, read without Keras."""
