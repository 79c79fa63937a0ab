"""Pure functions from a Report to lines of styled text."""
