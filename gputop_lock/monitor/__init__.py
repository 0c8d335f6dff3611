"""Joins driver, locks and records into a Snapshot."""
