"""Other servers, read over the user's own ssh."""
