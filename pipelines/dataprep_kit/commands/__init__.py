"""One function for each command, and the options that the command line offers for it."""
