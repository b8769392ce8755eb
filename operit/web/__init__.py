"""The web page: static files, and a bridge from a browser to the node's client."""
