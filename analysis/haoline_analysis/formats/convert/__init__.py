"""Drive each format's own converter in a child process, and judge what it wrote against the original."""
