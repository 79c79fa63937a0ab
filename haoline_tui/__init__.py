"""The `haoline` command and its terminal explorer. The Python API is in `haoline_analysis`."""
