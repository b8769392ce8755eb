"""What a chat's agent may do: its tools and its steps."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from sqlite3 import Connection

import msgspec

from operit.agent.space_tools import DELEGATE, SCHEDULE, SWITCH_CORE
from operit.api.settings import Agent
from operit.data.lineage import spawned_of
from operit.data.settings import agent_of, max_steps
from operit.link.errors import Code, OperitError

MAX_CHILD_STEPS = 50


class Remit(msgspec.Struct, frozen=True):
    agent: Agent
    steps: int
    parent_agent: Agent | None = None  # A child has no tool that this one lacks.
    withheld: Sequence[str] = ()

    def out_of_steps(self) -> OperitError:
        if self.parent_agent and self.steps == MAX_CHILD_STEPS:  # No setting raises this one.
            return OperitError(
                Code.STEP_LIMIT,
                f"The delegate reached its limit of {self.steps} steps. Give it a smaller task.",
            )
        return OperitError(
            Code.STEP_LIMIT,
            f"The turn reached its limit of {self.steps} steps. Go on with `operit chat resume`, "
            "or raise the limit with `operit config set agent.max_steps N`.",
        )

    def allows(self, tool: str) -> bool:
        agents = filter(None, (self.agent, self.parent_agent))
        return tool not in self.withheld and all(_lists(agent, tool) for agent in agents)


def remit_of(db: Connection, chat: str) -> Remit:
    agent, steps, spawned = agent_of(db, chat), max_steps(db), spawned_of(db, chat)
    if spawned.parent:
        # A switch would carry a copy's changes along, and they are to stay where they are.
        withheld = (DELEGATE, SCHEDULE, SWITCH_CORE) if spawned.in_copy else (DELEGATE, SCHEDULE)
        return Remit(agent, min(steps, MAX_CHILD_STEPS), agent_of(db, spawned.parent), withheld)
    return Remit(agent, steps, withheld=(SCHEDULE,) if spawned.schedule else ())


def _lists(agent: Agent, tool: str) -> bool:
    return agent.tools is None or any(fnmatchcase(tool, pattern) for pattern in agent.tools)
