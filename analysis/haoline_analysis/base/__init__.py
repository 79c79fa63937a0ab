"""What any layer may use: errors, text, quantities, limits, files and child processes."""
