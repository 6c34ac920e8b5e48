"""Isolated environments: what they hold, building them, and starting programs in them."""
