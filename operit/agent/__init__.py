"""The tool loop, and what a model is told."""
