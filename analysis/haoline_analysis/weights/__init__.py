"""Statistics of weight values, and what quantizing or pruning would do to them."""
