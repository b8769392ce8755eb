"""What every command shares. A command is a function under one of two decorators:

@pair.command("remove")
@click.argument("device", metavar="NODE")
@connected
async def remove(node: Caller, out: Output, device: str) -> None: ...
"""

import inspect
import shlex
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

import click
import trio

from operit.access.home import Identity, choose_identity
from operit.cli.background import reach_node
from operit.cli.output import Output
from operit.link.errors import ungrouped

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class Globals:
    """The options that may stand before or after any subcommand."""

    home: str | None = None
    identity: str | None = None
    json: bool = False


def chosen_identity() -> Identity:
    given = click.get_current_context().ensure_object(Globals)
    return choose_identity(given.home, given.identity)


def _chosen_output() -> Output:
    given = click.get_current_context().ensure_object(Globals)
    flags = {"--home": given.home, "--identity": given.identity}
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    return Output(json=given.json, program=shlex.join(["operit", *words]))


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value and option.name:
        setattr(context.ensure_object(Globals), option.name, value)


_global = partial(click.Option, expose_value=False, callback=_remember)
GLOBAL_OPTIONS = (
    _global(["--identity"], metavar="NAME", help="Act as this identity (OPERIT_IDENTITY)."),
    _global(["--home"], metavar="DIR", help="Where identities are kept (OPERIT_HOME)."),
    # Eager, so that it is known when an earlier --version is answered.
    _global(["--json"], is_flag=True, is_eager=True, help="Print JSON, and never prompt."),
)


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += GLOBAL_OPTIONS


class Group(Command, click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # as written, which is the order of use


def option_group(*decorators: Decorator) -> Decorator:
    """Several options as one decorator. They are listed in the order that the help shows."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(decorators):
            command = option(command)
        return command

    return decorate


def standalone(function: Callable[..., Awaitable[None] | None]) -> Callable[..., None]:
    """For a command that needs no running node. It takes the `Identity` and the `Output` first."""

    @wraps(function)
    def run(**arguments: object) -> None:
        bound: Callable[[], Any] = partial(function, chosen_identity(), _chosen_output(), **arguments)
        if inspect.iscoroutinefunction(function):
            with ungrouped():
                trio.run(bound)
        else:
            bound()

    return run


def connected(function: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """For a command that calls the node. It takes the node's `Caller` and the `Output` first."""

    @wraps(function)
    async def run(identity: Identity, out: Output, /, **arguments: object) -> None:
        async with reach_node(identity, out) as node:
            await function(node, out, **arguments)

    return standalone(run)
