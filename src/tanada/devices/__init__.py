"""Finds accelerators without a framework, pins processes to them, and gives each framework its handle."""
