"""Scores many files or rows with a scoring script or a model. A job is an ordinary run of a built-in workflow."""
