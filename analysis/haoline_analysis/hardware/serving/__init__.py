"""A language model in a server: its memory on each GPU, and the time that its tokens take."""
