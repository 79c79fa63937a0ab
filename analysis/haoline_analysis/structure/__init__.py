"""How a graph is put together: its edges, its input dimensions, and the same graph without names."""
