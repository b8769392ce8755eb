"""The interactive terminal. Only this package imports prompt_toolkit and rich, which are slow to load."""
