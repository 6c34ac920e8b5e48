"""Operators and workflows: tracing, the type check, and handles on runs."""
