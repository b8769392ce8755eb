"""What the users of a simulated Space were told, which the checkers then hold the Space to."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from tests.sim.disks import Contents


@dataclass
class Write:
    """One that was acknowledged. Its mark is text that is in no other."""

    mark: str
    scope: str = ""  # the chat or memory whose deletion takes it along
    beats: str | None = None  # the value that its writer had just read
    replaceable: bool = False


@dataclass
class Viewing:
    """One turn as one user saw it, over as many connections as that took."""

    mark: str
    chat: str
    events: list = field(default_factory=list)
    refusal: Exception | None = None  # of a send or a resume


class Ledger:
    def __init__(self):
        self.chats = {}  # id -> name
        self.memories = []
        self.writes = []
        self.deleted = set()  # acknowledged
        self.maybe_deleted = set()  # asked for
        self.viewings = []
        self.tried = set()  # (device, chat): a turn completed in its group once all had healed
        self.cancels = []  # (chat, asked at, confirmed at)
        self.cancelled = set()  # the chats in which a cancel was asked for
        self.moved_at = {}  # chat -> when a user first moved it by hand
        self.errors = []  # every one that a user was shown
        self.restored = set()  # devices
        self.restored_at = math.inf
        self.overwritten_entries = {}  # that were on a disk until a backup replaced it
        self.rotted = set()  # the digests of bodies
        self.rotted_records = []  # (scope, the change as it was)
        self.disks_failed = False
        self.policy_touched = False
        self.counts = Counter()
        self._restores = []  # (the overwritten disk, all disks just afterwards)
        self._marks = itertools.count(1)

    def new_mark(self, chat=None):
        return f"<{self.chats.get(chat, 'm')}:{next(self._marks)}>"

    def owed_writes(self):
        """Decided at the end, since a send is noted when its stream ends, which may be after a restore."""
        return [
            write
            for write in self.writes
            if not any(
                write.mark in before and not any(write.mark in disk for disk in disks)
                for before, disks in self._restores
            )
        ]

    def has_rotted_call(self, call_id):
        return any(msgspec.msgpack.encode(call_id) in original for _, original in self.rotted_records)

    def has_rotted(self, mark):
        return any(mark.encode() in original for _, original in self.rotted_records)

    def turns_with_rot(self):
        changes = [msgspec.msgpack.decode(original) for _, original in self.rotted_records]
        return {change.get("turn") for change in changes if "depth" in change}

    def forgive_restore(self, before, devices):
        """A backup has replaced a disk that held `before`. What only that disk had is gone for good."""
        disks = [Contents(device) for device in devices]
        self._restores.append((before, disks))
        self.deleted -= before.erased.difference(*(disk.erased for disk in disks))
        self.overwritten_entries |= before.entries()
