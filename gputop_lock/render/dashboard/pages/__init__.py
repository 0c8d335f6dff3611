"""One module for each page: which panes it has, and how they share the screen."""
