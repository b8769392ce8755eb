"""The methods that a node serves."""
