"""Classifying, segmenting and finding objects in pictures."""
