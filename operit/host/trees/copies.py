"""Working copies of other devices' projects, each with the list of what it was given.

A copy's changes are whatever differs from that list. The list lies next to the copy and
not in the runtime folder, so that restoring a backup can't make changes look like none.

    filling   It is being made equal to a tree. Nothing in it is anyone's work.
    held      A chat works in it.
    free      Its changes have moved on. It keeps its builds for the next visit.
"""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from operit.host.ignores.rules import IgnoreText
from operit.host.platform.entries import changed_at_ns
from operit.host.platform.privacy import write_private
from operit.host.trees.comparing import changes_since, with_folders
from operit.host.trees.listing import BUCKETS, Listing
from operit.host.trees.merging import merge
from operit.host.trees.store import TreeStore
from operit.host.trees.versions import Change, is_within, shown
from operit.host.trees.walking import Scope
from operit.link.codec import decode, encode
from operit.link.errors import Code, OperitError
from operit.store.database import newer_format

LIST_FORMAT = 1


class Trip(msgspec.Struct, frozen=True):
    """One absence of a chat's project from home, over any number of devices."""

    id: str
    chat: str
    home: str  # the node that it left
    folder: str  # the workspace there
    outer_rules: list[IgnoreText] = []  # the ignore files that hold there, and are no part of the tree
    is_one_way: bool = False  # Its changes never go home.
    is_for_one_command: bool = False  # A crash ends such a trip, whereas a delegate can be resumed.


class _Header(msgspec.Struct, frozen=True):
    format: int


class Copy(msgspec.Struct, frozen=True):
    """What the list next to a copy says."""

    format: int
    status: Literal["filling", "held", "free"]
    trip: Trip  # the latest
    base: Sequence[bytes] = Listing().buckets  # what home has, as far as this copy knows
    carried: Sequence[Change] = ()  # the trip's changes in earlier copies, which arrived with the base
    arrived_ns: int = 0
    leftovers: Sequence[bytes] = ()  # what was there on arrival, and no part of the tree


class Survey(msgspec.Struct, frozen=True):
    """A copy as it is now."""

    root: Path
    copy: Copy
    changes: list[Change] = []
    tree: Listing = Listing()  # the base with the changes
    leftovers: set[bytes] = set()
    left_out: dict[bytes, str] = {}  # new files that can't travel, and why


def read_copy(root: Path) -> Copy | None:
    """None if the copy or its list is gone: that is no wish to remove every file at home."""
    path = _list_of(root)
    if not (root.is_dir() and path.exists()):
        return None
    data = path.read_bytes()
    try:
        found = decode(data, _Header).format
        copy = decode(data, Copy) if found <= LIST_FORMAT else None
    except OperitError as error:
        raise _damaged(root) from error
    if copy is None:
        raise newer_format(path, found, LIST_FORMAT)
    if len(copy.base) != BUCKETS:
        raise _damaged(root)
    return copy


def require_copy(root: Path, chat: str) -> Copy:
    copy = read_copy(root)
    if copy and copy.status != "filling" and copy.trip.chat == chat:
        return copy
    raise OperitError(
        Code.NOT_FOUND, f"The working copy {root} is gone. The chat's next turn will work without it."
    )


def roots_for(trip: Trip, folder: Path) -> Iterator[Path]:
    """Where the copies of one project are, or would be, without end."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", re.split(r"[/\\]", trip.folder)[-1])[:40].strip("-") or "project"
    stem = f"{name}-{hashlib.sha256(encode((trip.home, trip.folder))).hexdigest()[:6]}"
    return (folder / f"{stem}-{number}" for number in count(1))


def survey(store: TreeStore, scope: Scope, copy: Copy) -> Survey:
    scan, folder = store.scanner.scan(scope), store.folder(scope.root)
    if copy.status == "filling":
        return Survey(scope.root, copy, [], scan.listing, scan.outside)
    base, old_leftovers = Listing(copy.base), set(copy.leftovers)
    made_here, leftovers = [], set(scan.outside)

    def is_untouched(path: bytes) -> bool:
        with suppress(OSError):
            return changed_at_ns(os.lstat(folder.whole(path))) < copy.arrived_ns
        return False

    # The disk is compared with what arrived, and not with the base. A carried change is untouched
    # here and may be outside this device's tree, so it would otherwise be taken for no change.
    with store.database.transaction():
        carried = [it for it in copy.carried if not it.after or store.contents.has(it.after.digest)]
        differences = changes_since(base.after(carried), scan, folder)
    carried_paths = {change.path for change in carried}
    for change in differences:
        if not change.before and is_within(change.path, old_leftovers) and is_untouched(change.path):
            leftovers.add(change.path)  # it only entered the tree
        elif change.before and change.after and not change.after.size and is_untouched(change.path):
            # A copy's files aren't flushed one by one, so a loss of power can empty one.
            if change.path not in carried_paths:
                base = base.after([change])
        else:
            made_here.append(change)
    tree = base.after([*carried, *made_here])
    changes = [it if it.after else with_folders(it, scan.folders) for it in base.changes_to(tree)]
    left_out = {path: reason for path, reason in scan.left_out.items() if not is_untouched(path)}
    return Survey(scope.root, copy, changes, tree, leftovers, left_out)


def may_be_reset(found: Survey, trip: Trip) -> bool:
    """For one that `may_be_taken`. Changes that the sender itself brought here are still with it."""
    copy = found.copy
    if copy.trip.is_one_way or not found.changes:
        return True  # `fill` keeps the changes of a one-way trip.
    return copy.trip == trip and found.tree.digest == Listing(copy.base).after(copy.carried).digest


def may_be_taken(copy: Copy, trip: Trip, *, in_use: bool) -> bool:
    is_its_own = copy.trip.chat == trip.chat and not (copy.trip.is_one_way or trip.is_one_way)
    return is_its_own or not (in_use or copy.status == "held")


def fill(
    store: TreeStore,
    found: Survey,
    trip: Trip,
    changes: Sequence[Change],
    *,
    tree: Listing,
    base: Listing,
    kept: Path,
) -> list[bytes]:
    """Apply the `changes` that lead to `tree`. Returns what was in the way, and is now below `kept`."""
    root = found.root
    store.records.visit(trip.chat, root)
    left_behind = [(it.path, it.after) for it in found.changes if it.after and found.copy.trip.is_one_way]
    for path, version in left_behind:
        store.folder(kept).keep(path, version)
    _write(root, Copy(LIST_FORMAT, "filling", trip))
    store.records.drop_in(found.copy.trip.chat, root)
    evicted = _update(store, root, changes, kept) if root.exists() else _create(store, root, changes)
    carried, leftovers = base.changes_to(tree), sorted(found.leftovers)
    _write(root, Copy(LIST_FORMAT, "held", trip, base.buckets, carried, time.time_ns(), leftovers))
    return evicted + [path for path, _ in left_behind]


def release(store: TreeStore, found: Survey, *, still_held: bool) -> None:
    """Its changes are safe elsewhere now."""
    status: Literal["held", "free"] = "held" if still_held else "free"
    _write(found.root, replace(found.copy, status=status, base=found.tree.buckets, carried=()))
    store.records.drop_in(found.copy.trip.chat, found.root)


def held_in(folder: Path, chat: str) -> dict[Path, Copy]:
    held = {}
    for path in sorted(folder.glob("*.list")):
        root = folder / path.stem
        with suppress(OperitError):  # one that can't be read is left alone
            copy = read_copy(root)
            if copy and copy.status == "held" and copy.trip.chat == chat:
                held[root] = copy
    return held


def free(root: Path, copy: Copy) -> None:
    """Another chat may then take it, unless it holds changes that were to go home."""
    _write(root, replace(copy, status="free"))


def _create(store: TreeStore, root: Path, changes: Sequence[Change]) -> list[bytes]:
    """Under another name, so that files need not be renamed one by one."""
    draft = root.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    folder = store.folder(draft)
    with store.database.transaction():
        written = {it.path: (it.after, folder.create(it.path, it.after)) for it in changes if it.after}
    hidden_until = time.time_ns()
    draft.rename(root)
    store.scanner.adopt(root, written, hidden_until)
    return []


def _update(store: TreeStore, root: Path, changes: Sequence[Change], kept: Path) -> list[bytes]:
    folder = store.folder(root)
    with store.database.transaction():
        merged = merge(folder, [with_folders(change, ()) for change in changes], durably=False)
    blocked = [refused.change for refused in merged.refused]
    evicted = [change.path for change in blocked]
    if os.path.lexists(root / ".git"):
        evicted.append(b".git")
    for path in evicted:
        folder.evict(path, kept)
    for refused in merge(folder, [replace(it, before=None) for it in blocked], durably=False).refused:
        raise OperitError(Code.STORAGE_ERROR, f"{shown(refused.change.path)}: {refused.reason}. Try again.")
    return evicted


def _list_of(root: Path) -> Path:
    return root.with_suffix(".list")


def _write(root: Path, copy: Copy) -> None:
    write_private(_list_of(root), encode(copy))


def _damaged(root: Path) -> OperitError:
    return OperitError(
        Code.STORAGE_DAMAGED,
        f"{_list_of(root)} is damaged, so the changes in {root} can't be told. Copy out what you need, "
        "and delete both.",
    )
