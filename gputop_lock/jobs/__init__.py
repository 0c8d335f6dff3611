"""Gets a grant and runs a command under it."""
