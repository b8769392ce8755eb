"""Your laptop, desktop and servers as one workspace for an AI agent."""

__version__ = "0.1.0"
__all__ = ["__version__"]
