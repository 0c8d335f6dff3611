"""Runs tasks, whatever they come from and wherever they go: one runner, and a worker for each batch."""
