"""What a node must hold to call a method on another."""

PAIRED = "paired"  # a direct, paired neighbour, member or not
MEMBER = "member"  # any member of the Space

STORAGE = "storage.provide"
EXECUTE = "runtime.execute"
RELAY = "network.relay"
MANAGE = "space.manage"
CAPABILITIES = (STORAGE, EXECUTE, RELAY, MANAGE)
