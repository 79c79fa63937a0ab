"""A history of runs, and whether the latest have slowed down."""
