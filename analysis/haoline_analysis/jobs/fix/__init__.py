"""List the fixes that would help a model (`offers`), and apply and check them (`run`)."""
