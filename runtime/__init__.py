"""Each decision trades at most once."""
