"""Reads bash: its commands, their words, and the commands inside wrappers."""
