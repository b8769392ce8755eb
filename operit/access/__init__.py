"""Keys, pairing, handshakes and the links between paired nodes."""
