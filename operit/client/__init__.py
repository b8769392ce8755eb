"""The typed client of a local node."""
