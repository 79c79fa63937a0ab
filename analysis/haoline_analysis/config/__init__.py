"""What users set and decide: settings, thresholds and triage."""
