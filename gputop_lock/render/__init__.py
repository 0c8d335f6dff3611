"""Pure drawing: a Snapshot and a size in, text out."""
