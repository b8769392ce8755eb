"""Benchmarks: real processes on loopback, each figure beside a peer or floor from the same run."""
