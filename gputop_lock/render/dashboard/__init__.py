"""The dashboard as a pure function: a Snapshot, a View and a size in, styled rows out. `screen.draw` is the way in."""
