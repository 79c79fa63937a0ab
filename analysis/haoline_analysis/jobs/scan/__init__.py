"""Many models at once: a report for each, and an index."""
