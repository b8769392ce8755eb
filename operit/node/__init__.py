"""Wiring: one running node."""
