"""The hook format of each coding agent."""
