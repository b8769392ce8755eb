"""`operit demo`: three real nodes, and one turn that moves between them."""
