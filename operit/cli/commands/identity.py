"""Identities: separate lives of one device, which share nothing."""

import shutil
from contextlib import suppress

import click

from operit.access.home import Home, Identity
from operit.cli.background import service_of
from operit.cli.framework import Group, standalone
from operit.cli.inputs import yes_option
from operit.cli.output import Output, bold
from operit.link.errors import Code, OperitError
from operit.node.lock import identity_lock


@click.group(cls=Group)
def identity() -> None:
    """Keep separate Spaces on one device, such as work and home.

    Each identity has its own key, pairings, chats, settings and node.
    """


@identity.command("list")
@standalone
def list_identities(current: Identity, out: Output) -> None:
    """List the identities. The one in use has a star."""
    identities = Home(current.home).identities()
    out.data([{"name": it.name, "active": it == current} for it in identities])
    out.table(
        [],
        [[bold(f"* {it.name}") if it == current else f"  {it.name}"] for it in identities],
        "There is no identity yet. The first command that needs one creates it.",
    )


@identity.command("create")
@click.argument("name")
@standalone
def create(current: Identity, out: Output, name: str) -> None:
    """Create an identity."""
    created = _unused(current, name)
    created.create()
    out.done(f"Created the identity {created.name}.", {"name": created.name})
    out.hint("Switch to it", f"identity use {created.name}")


@identity.command("use")
@click.argument("name")
@standalone
def use(current: Identity, out: Output, name: str) -> None:
    """Choose the identity that commands act as by default."""
    chosen = _existing(current, name)
    Home(current.home).activate(chosen)
    out.done(
        f"Commands now act as {chosen.name}, unless given --identity or OPERIT_IDENTITY.",
        {"name": chosen.name},
    )


@identity.command("rename")
@click.argument("name")
@click.argument("new_name", metavar="NEW")
@standalone
def rename(current: Identity, out: Output, name: str, new_name: str) -> None:
    """Rename an identity whose node is stopped.

    Its default workspace and working copies move too, so earlier turns can no longer be undone in them.
    """
    home, old, new = Home(current.home), _existing(current, name), _unused(current, new_name)
    folders = {old.workspace: new.workspace, old.copies: new.copies}
    moves = {source: target for source, target in folders.items() if source.exists()}
    for target in moves.values():
        if target.exists():
            raise OperitError(
                Code.ALREADY_EXISTS, f"An earlier identity's files are in {target}. Move them first."
            )
    _require_stopped(old)
    old.runtime.rename(new.runtime)
    _drop_caches(old)
    for source, target in moves.items():
        source.rename(target)
    if home.is_active(old):
        home.activate(new)
    out.done(f"{old.name} is now {new.name}.", {"name": new.name})


@identity.command("remove")
@click.argument("name")
@yes_option
@standalone
def remove(current: Identity, out: Output, name: str, yes: bool) -> None:
    """Delete an identity's key and data. Files in its workspace stay."""
    home, doomed = Home(current.home), _existing(current, name)
    if not yes:
        out.confirm(f"Delete {doomed.name}, with its key, its pairings and this device's copy of its chats?")
    _require_stopped(doomed)
    shutil.rmtree(doomed.runtime)
    _drop_caches(doomed)
    with suppress(OSError):
        doomed.workspace.rmdir()
    if home.is_active(doomed):
        home.activate(next(iter(home.identities()), home.identity("default")))
    kept = f" Its workspace is kept, in {doomed.workspace}." if doomed.workspace.exists() else ""
    out.done(f"Deleted {doomed.name}.{kept}", {"name": doomed.name})


def _drop_caches(it: Identity) -> None:
    for folder in (it.skills, it.scratch):
        shutil.rmtree(folder, ignore_errors=True)


def _require_stopped(it: Identity) -> None:
    if service_of(it).file.exists():  # at the next login, it would make the identity anew
        raise OperitError(
            Code.SERVICE_INSTALLED,
            f"It has a service. Run `operit service uninstall --identity {it.name}` first.",
        )
    # The lock can't be held meanwhile: it is in the folder, which Windows wouldn't then move or delete.
    with identity_lock(it):
        pass


def _existing(current: Identity, name: str) -> Identity:
    if not name or not (found := Home(current.home).identity(name)).runtime.is_dir():
        raise OperitError(
            Code.IDENTITY_NOT_FOUND, f"There is no identity {name!r}. See `operit identity list`."
        )
    return found


def _unused(current: Identity, name: str) -> Identity:
    if not name:
        raise OperitError(Code.BAD_NAME, "An identity needs a name. Use letters, digits, '-' and '_'.")
    if (found := Home(current.home).identity(name)).runtime.exists():
        raise OperitError(
            Code.ALREADY_EXISTS, f"There is already an identity {found.name!r}. Choose another name."
        )
    return found
