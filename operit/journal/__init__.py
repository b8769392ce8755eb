"""Append-only files for what happens on one node: sessions, tasks and audit."""
