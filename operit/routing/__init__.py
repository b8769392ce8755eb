"""Reaching any member: routes, hop-by-hop forwarding and following Bindings."""
