"""Tells GPU commands from others, and puts coding agents' commands under the lock."""
