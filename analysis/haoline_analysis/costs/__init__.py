"""MACs, FLOPs and bytes, by op kind."""
