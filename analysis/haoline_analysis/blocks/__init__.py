"""The block tree: from name scopes, from structure, and from repetition."""
