"""Runs unchanged programs as steps, and picks up what they track."""
