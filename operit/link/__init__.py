"""Calls, watches and pushes between two ends, multiplexed over one carrier."""
