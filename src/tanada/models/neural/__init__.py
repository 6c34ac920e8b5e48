"""What surrounds a network when it predicts: the way in, the way out, and the two runtimes."""
