"""Reads a training run's output and judges its loss. `watcher.LogWatcher` is the way in."""
