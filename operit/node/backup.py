"""Writing an archive of an identity.

A nightly backup runs over the last one just when the disk has gone bad, and is then most needed.
So the identity is checked as it is read, more strictly than `restore` will check the archive.
"""

import os
import sqlite3
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from operit.access.home import Identity
from operit.access.keys import read_key
from operit.api.wording import listed
from operit.data.losses import data_losses
from operit.host.platform import drafts
from operit.link.errors import Code, OperitError
from operit.link.world import World
from operit.node.archive import (
    BACKUP_FORMAT,
    MANIFEST,
    UNREADABLE,
    Copier,
    Manifest,
    Report,
    has_place,
    read_manifest,
)
from operit.node.soundness import control_losses, refuse_half_restored
from operit.store import opening
from operit.store.database import disk_errors, inspected
from operit.store.files import needed_bodies, paths_by_body
from operit.store.layout import BLOBS, CONTROL, DATA, KEY, LAYOUT, LOCAL_DATA, Ownership, place_of
from operit.store.local import CONTROL_FORMAT
from operit.store.store import DATA_FORMAT

SNAPSHOT_ATTEMPTS = 3


def create_backup(identity: Identity, target: Path, world: World, report: Report) -> Manifest:
    """Safe while the node runs. `target` appears whole or not at all."""
    if not opening.was_made(identity.runtime / CONTROL.path):
        raise OperitError(
            Code.IDENTITY_NOT_FOUND, f"{identity.name!r} has never run, so there is nothing to back up."
        )
    refuse_half_restored(identity.runtime)
    target.parent.stat()
    drafts.sweep(target.parent)
    with disk_errors(target), drafts.drafting(target) as file:
        return _write(file, identity, target, world, report)


def _write(file: BinaryIO, identity: Identity, target: Path, world: World, report: Report) -> Manifest:
    for _ in range(SNAPSHOT_ATTEMPTS):
        file.seek(0)
        file.truncate()
        with zipfile.ZipFile(file, "w") as archive:
            packer = _Packer(archive, identity.runtime, target, Copier(report))
            packer.add_all()
            if packer.absent and not packer.absent.keys() <= _bodies_named_now(identity.runtime):
                continue  # the node has dropped a body that the snapshot names
            _spare_if_sounder(target, packer)
            now = datetime.fromtimestamp(int(world.now()), UTC)
            node_id = read_key(identity.runtime / KEY.path).node_id
            losses = packer.losses + _body_losses(packer.damaged.values(), "is damaged")
            manifest = Manifest(
                BACKUP_FORMAT, identity.name, node_id, now, packer.files, len(packer.absent), losses
            )
            archive.writestr(MANIFEST, msgspec.json.encode(manifest))
            return manifest
    raise OperitError(
        Code.BUSY, "Shared files kept changing during the backup. Try again, or stop the node first."
    )


def _spare_if_sounder(target: Path, packer: "_Packer") -> None:
    """One that lacks the same is replaced, or what can't be mended would end nightly backups for good."""
    try:
        with zipfile.ZipFile(target) as archive:
            old = read_manifest(archive, target)
    except (FileNotFoundError, *UNREADABLE):
        return
    lacking = packer.absent | packer.damaged
    held = [path for digest, path in lacking.items() if f"{BLOBS.path}/{digest}" in old.files]
    losses = [loss for loss in packer.losses if loss not in old.losses]
    if losses := losses + _body_losses(held, "is damaged or missing"):
        raise OperitError(
            Code.STORAGE_DAMAGED,
            f"{target} was kept, since it may hold what is lost here. {' '.join(losses)} "
            "To go on, move it elsewhere, or choose another FILE.",
        )


def _body_losses(paths: Collection[str], state: str) -> list[str]:
    return [f"The content of {listed(sorted(paths))} {state}. See `operit doctor`."] if paths else []


class _Packer:
    """One go at filling an archive."""

    def __init__(self, archive: zipfile.ZipFile, runtime: Path, target: Path, copier: Copier) -> None:
        self.files: dict[str, str] = {}
        self.losses: list[str] = []  # in the databases
        # These give a shared file's path for the digest of each body that is left out.
        self.absent: dict[str, str] = {}
        self.damaged: dict[str, str] = {}
        self._archive = archive
        self._runtime = runtime
        self._target = target
        self._copier = copier

    def add_all(self) -> None:
        # Journals go first: a crash too leaves them behind the databases, and the node recovers from that.
        for name in filter(has_place, _plain_files(self._runtime)):
            self._add_file(name)
        with inspected(self._runtime / CONTROL.path, CONTROL_FORMAT, indexes=True) as db:
            self.losses += control_losses(self._runtime, db)
            self._add_database(CONTROL.path, db)
        for place in (LOCAL_DATA, DATA):
            if opening.was_made(self._runtime / place.path):
                self._add_store(place.path)

    def _add_store(self, name: str) -> None:
        with inspected(self._runtime / name, DATA_FORMAT) as db:
            bodies = paths_by_body(db)
            if opening.format_of(db) == DATA_FORMAT:  # earlier ones have no checksums
                self.losses += data_losses(db, name)
            self._add_database(name, db)
        for digest, paths in bodies.items():
            self._add_body(digest, paths[0])

    def _add_body(self, digest: str, path: str) -> None:
        name = f"{BLOBS.path}/{digest}"
        if not has_place(name) or not self._add_file(name):
            self.absent[digest] = path
        elif self.files[name] != digest:
            del self.files[name]  # so that a restored node fetches it again
            self.damaged[digest] = path

    def _add_file(self, name: str) -> bool:
        """False if it has been pruned meanwhile."""
        path = self._runtime / name
        with disk_errors(path), suppress(FileNotFoundError), path.open("rb") as file:
            self._add(name, file)
        return name in self.files

    def _add_database(self, name: str, db: sqlite3.Connection) -> None:
        with (
            disk_errors(self._target),
            drafts.scratch_file(self._target.parent) as (file, path),
            closing(sqlite3.connect(path)) as copy,
        ):
            copy.execute("PRAGMA journal_mode = OFF")
            drafts.drop_name(path)
            db.backup(copy)
            self._add(name, file)

    def _add(self, name: str, file: BinaryIO) -> None:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = 0o600 << 16
        # Bodies are the bulk, and are mostly compressed already.
        entry.compress_type = zipfile.ZIP_STORED if place_of(name) is BLOBS else zipfile.ZIP_DEFLATED
        entry.file_size = os.fstat(file.fileno()).st_size
        with disk_errors(self._target), self._archive.open(entry, "w") as member:
            self.files[name] = self._copier.copy(file.read, member.write, entry.file_size)


def _plain_files(runtime: Path) -> Iterator[str]:
    for place in LAYOUT:
        if place.ownership is not Ownership.EPHEMERAL and place not in (CONTROL, DATA, LOCAL_DATA, BLOBS):
            top = runtime / place.path
            inside = (Path(folder, name) for folder, _, names in os.walk(top) for name in sorted(names))
            yield from (path.relative_to(runtime).as_posix() for path in (top, *inside) if path.is_file())


def _bodies_named_now(runtime: Path) -> set[str]:
    with disk_errors(runtime / DATA.path), opening.snapshot(runtime / DATA.path) as db:
        return set(needed_bodies(db))
