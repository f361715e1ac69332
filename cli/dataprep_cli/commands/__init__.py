"""One module for each command: its examples, and how its result is shown."""
