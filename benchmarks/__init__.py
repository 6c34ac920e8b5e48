"""Times Tanada beside its peers: python -m benchmarks [CASE ...] [--repeat N] [--peers FOLDER]."""
