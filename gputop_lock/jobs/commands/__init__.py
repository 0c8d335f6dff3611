"""What a command is, what may be wrong with it, and how it is started."""
