"""Running a model for real, and measuring a device."""
