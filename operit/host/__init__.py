"""This device: its files, terminal, tasks and permissions, and all that differs between systems."""
