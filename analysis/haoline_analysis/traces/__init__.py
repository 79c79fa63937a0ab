"""What a profiler saw, and why the time went where it did."""
