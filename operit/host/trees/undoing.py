"""Undo and redo on this device: a turn's records, merged backwards or forwards."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec

from operit.api.changes import FileChange, KeptFile, RestoredFile, Reversal, TurnChanges
from operit.host.trees.diffs import MAX_DIFFED_BYTES, describe
from operit.host.trees.merging import merge
from operit.host.trees.recorder import Recorder
from operit.host.trees.records import Record, Turn
from operit.host.trees.store import TreeStore
from operit.host.trees.trees import Trees
from operit.host.trees.versions import Change, Version, shown, sizes_in
from operit.link.world import World

PROTECTED_SECONDS = 30 * 24 * 3600
NAMED_FILES = 20
_DIFF_PAGE_BYTES = 1 << 20
_DIFF_PAGE_FILES = 200
_UNCERTAIN = "the node crashed while a tool ran, so the change may not be the turn's"
_EDITED_BETWEEN = "it was edited between two of the turn's changes, and undo stops at that edit"
_STRANDED = "it was undone in a working copy that the project has since left"


class Undo(msgspec.Struct, frozen=True, kw_only=True):
    """Whoever calls it has checked the right to."""

    node_id: str
    trees: Trees
    recorder: Recorder
    world: World

    async def turns(self, chat: str) -> list[TurnChanges]:
        """Oldest first. One whose changes have cancelled out, or moved on, has no files."""

        def read(store: TreeStore) -> list[TurnChanges]:
            found = []
            for recorded in store.records.turns(chat):
                files, paths = store.records.count(recorded.turn, NAMED_FILES)
                names = list(map(shown, paths))
                found.append(TurnChanges(recorded.turn.id, self.node_id, files, recorded.undone, names))
            return found

        return await self.trees.run(read) if await self.trees.exists() else []

    async def diff_pages(self, turn: Turn) -> list[list[Change]]:
        """Each is small enough for one message. `diff` turns it into text."""
        pages: list[list[Change]] = []
        size = _DIFF_PAGE_BYTES
        for record in await self.trees.run(lambda store: store.records.of(turn)):
            if size >= _DIFF_PAGE_BYTES or len(pages[-1]) == _DIFF_PAGE_FILES:
                pages.append([])
                size = 0
            pages[-1].append(record.change)
            size += sum(it for it in sizes_in([record.change]).values() if it <= MAX_DIFFED_BYTES)
        return pages

    async def diff(self, changes: Sequence[Change]) -> list[FileChange]:
        def read(store: TreeStore) -> list[tuple[bytes | None, bytes | None]]:
            return [(_content(store, it.before), _content(store, it.after)) for it in changes]

        def describe_all() -> list[FileChange]:
            return [describe(self.node_id, it, *sides) for it, sides in zip(changes, contents, strict=True)]

        contents = await self.trees.run(read)
        return await self.world.run_blocking(describe_all)

    async def reverse(self, turn: Turn, undone: int) -> Reversal:
        """Undo it, under the number `undone`, or with 0 redo it. Doing either twice does no more."""

        def work(store: TreeStore) -> Reversal:
            outcome = Reversal(turn.id)
            records = store.records.of(turn)
            if not undone:
                records = [record for record in records if record.undone]
            for root, group in groupby(records, lambda record: record.root):
                self._reverse_in(store, turn, root, list(group), bool(undone), outcome)
            offer = partial(self._offer, store, turn, "before" if undone else "after")
            if undone:
                outcome.kept.extend(
                    offer([it.change for it in records if not (it.certain or it.undone)], _UNCERTAIN)
                )
                outcome.kept.extend(offer(store.records.superseded(turn), _EDITED_BETWEEN))
            else:
                outcome.kept.extend(
                    offer([it.change.reversed() for it in records if not it.certain], _STRANDED)
                )
            with store.database.durable_transaction():
                if not undone:
                    store.records.drop_stranded(turn)
                store.records.mark_turn(turn, undone=undone)
            return outcome

        return await self.trees.run(work)

    def _reverse_in(
        self,
        store: TreeStore,
        turn: Turn,
        root: Path,
        records: list[Record],
        undoing: bool,
        outcome: Reversal,
    ) -> None:
        def announce(changes: list[Change]) -> None:
            """Marked first, so that an undo which a crash cuts short can still be redone."""
            self.recorder.disown(store, root, changes)
            if undoing:
                with store.database.durable_transaction():
                    store.records.protect(turn, self.world.now() + PROTECTED_SECONDS)
                    store.records.mark_files(turn, root, changes, undone=True)

        certain = [it.change.reversed() if undoing else it.change for it in records if it.certain]
        if not root.is_dir():
            # Only what the turn removed can come back. The rest may live on wherever the folder went.
            moved = {it.path for it in certain if it.before and not os.path.isabs(it.path)}
            reason = f"its folder, {root}, has moved or is gone"
            outcome.kept.extend(KeptFile(self.node_id, shown(path), reason) for path in sorted(moved))
            certain = [it for it in certain if it.path not in moved]
        merged = merge(store.folder(root), certain, announce)
        # A file that the user had put back by hand is not this undo's, so a redo leaves it alone too.
        marked = {record.change.path for record in records if record.undone}
        done = merged.applied + [change for change in merged.needless if change.path in marked]
        with store.database.transaction():
            store.records.mark_files(turn, root, merged.abandoned if undoing else done, undone=False)
        outcome.restored.extend(RestoredFile(self.node_id, shown(it)) for it in sorted(c.path for c in done))
        outcome.kept.extend(KeptFile(self.node_id, shown(it.change.path), it.reason) for it in merged.refused)

    def _offer(
        self, store: TreeStore, turn: Turn, when: str, changes: Sequence[Change], why: str
    ) -> Iterator[KeptFile]:
        """For changes that can't be reversed: the user is given the other version to choose from."""
        folder = store.folder(self.trees.new_kept_folder(turn.chat))
        for change in changes:
            reason = why
            if change.before:
                saved_at = folder.keep(change.path, change.before)
                reason += f"; its version from {when} the turn is at {saved_at}"
            yield KeptFile(self.node_id, shown(change.path), reason)


def _content(store: TreeStore, version: Version | None) -> bytes | None:
    """None if it is too large to show."""
    if version is None:
        return b""
    return b"".join(store.contents.read(version.digest)) if version.size <= MAX_DIFFED_BYTES else None
