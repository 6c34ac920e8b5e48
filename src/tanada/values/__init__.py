"""Channel types: what may pass between steps, how it is checked, and how it is stored."""
