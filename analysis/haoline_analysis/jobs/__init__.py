"""One function for each thing that a user asks. The commands, the explorer and the API all call these."""
