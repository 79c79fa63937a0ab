"""What scripts.fit_latency is made of: the measurements, the fit, and ways to take more measurements."""
