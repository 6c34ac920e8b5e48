"""`tanada doctor` and `tanada devices bench`."""
