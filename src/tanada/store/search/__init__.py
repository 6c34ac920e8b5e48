"""The search language: `parser` reads it, `conditions` and `order` turn it into SQL, and `query` runs that."""
