"""The operator's console: its static files, and the read-only views that they draw."""
