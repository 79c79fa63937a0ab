"""A Report as JSON and as Markdown."""
