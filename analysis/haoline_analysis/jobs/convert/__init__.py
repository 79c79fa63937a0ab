"""Convert a model to another format with that format's own converter, and check the result (`run`)."""
