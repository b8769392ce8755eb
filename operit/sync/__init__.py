"""Keeping the operation logs of storage members equal."""
