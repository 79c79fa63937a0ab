"""SavedModels and frozen graphs, read without TensorFlow."""
