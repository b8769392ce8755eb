"""Every tool call and every retry passes here: it is judged, put to the user if need be, and audited."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Unpack

import msgspec
import trio

from operit.api.local_chats import is_local
from operit.api.tasks import Task
from operit.api.wording import listed
from operit.host.interface import Job, ToolResult, tell_nobody
from operit.host.permissions.actions import command_action
from operit.host.permissions.approvals import Answer, Approvals
from operit.host.permissions.policy import Action, Verdict, decide, rule_for_always
from operit.host.permissions.prefixes import prefix_on_offer
from operit.host.permissions.settings import Permissions
from operit.journal.audit import Audit, Fields
from operit.journal.tasks import Launch
from operit.link.errors import Code, OperitError
from operit.link.world import World

MAX_QUESTION_CHARACTERS = 120_000
NAMED_FILES = 5  # in a question or a refusal
AGENT = "agent"


class Attempt(msgspec.Struct, frozen=True):
    """An action that somebody wants done."""

    action: Action
    job: Job
    description: str  # the exact action, for people
    actor: str = AGENT  # or the id of the node whose user typed it
    remark: str = ""  # a sentence on why it needs permission, where the description doesn't show that
    # The call does these too. The policy is no stricter with them than with `action`.
    others: tuple[Action, ...] = ()


class Gate:
    """Applies this device's mode and rules."""

    def __init__(
        self, permissions: Permissions, approvals: Approvals, audit: Audit, world: World, device_name: str
    ) -> None:
        self._permissions = permissions
        self._approvals = approvals
        self._audit = audit
        self._world = world
        self._device_name = device_name
        self._may_suggest_auto = sys.platform == "linux"  # once for each run of the node

    async def admit(self, attempt: Attempt) -> None:
        """Raise FORBIDDEN unless it is permitted. For a part of a call that is audited as a whole."""
        verdict = self._judge(attempt)
        if verdict.decision == "ask":
            await self._ask(attempt, verdict)
            # The mode or the rules may have been tightened while the question waited.
            for action in (attempt.action, *attempt.others):
                if decide(self._permissions.policy, action).decision == "deny":
                    self._judge(msgspec.structs.replace(attempt, action=action))

    async def run(self, attempt: Attempt, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        """Do `work` if it is permitted, and raise FORBIDDEN if not."""
        await self.admit(attempt)
        self._record("tool_execute_start", attempt)
        began = trio.current_time()
        outcome = "failed"
        try:
            result = await work()
            outcome = "ok" if result.ok else "failed"
            return result
        except trio.Cancelled:
            outcome = "cancelled"
            raise
        finally:
            self._record("tool_execute_result", attempt, result=outcome, latency_ms=_since(began))

    async def check_retry(self, task: Task, launch: Launch) -> Action:
        """Raise FORBIDDEN if the task's command is denied now. It never asks."""
        user = launch.origin_node_id
        job = Job(task.chat_id, launch.trace_id or "", None, user, user, launch.previous_hop, tell_nobody)
        action = await self._world.run_blocking(
            lambda: command_action(task.command, Path(launch.folder), self._permissions.policy)
        )
        action = msgspec.structs.replace(action, sandboxed=launch.sandbox == "inside")
        self._judge(Attempt(action, job, f"run_shell in {launch.folder}: {task.command}", actor=user))
        return action

    def refuse(self, attempt: Attempt, reason: str) -> None:
        """Audit a refusal that no mode or rule could have lifted."""
        self._record("permission_decision", attempt, decision="deny", reason=reason)

    def _judge(self, attempt: Attempt) -> Verdict:
        verdict = decide(self._permissions.policy, attempt.action)
        if verdict.decision == "ask" and attempt.actor != AGENT:
            verdict = Verdict("allow", "retry")  # the user has just asked for it
        self._record("permission_decision", attempt, decision=verdict.decision, reason=verdict.reason)
        if verdict.decision != "deny":
            return verdict
        device, tool = self._device_name, attempt.action.tool
        if verdict.reason == "mode":
            why = f"{device} is in read-only mode, so {tool} was not run."
            remedy = "run `operit permissions mode ask` there"
        else:
            what = f"reading {listed(verdict.files, NAMED_FILES)}" if verdict.files else "this"
            why = f"{device} denies {what} by the rule {verdict.rule!r}, so {tool} was not run."
            if verdict.files and attempt.action.access == "command":
                why += " search_files leaves denied files out."
            remedy = "remove that rule there (see `operit permissions show`)"
        advice = (
            "Don't work around it. To permit it, the user can" if attempt.actor == AGENT else "To permit it,"
        )
        raise OperitError(Code.FORBIDDEN, f"{why} {advice} {remedy}. {attempt.remark}".rstrip())

    async def _ask(self, attempt: Attempt, verdict: Verdict) -> None:
        # Never shortened: what is cut off could be the part that does the harm.
        if len(attempt.description) > MAX_QUESTION_CHARACTERS:
            raise OperitError(Code.TOO_LARGE, "That is too long to put to the user. Do it in smaller steps.")
        device, job = self._device_name, attempt.job
        summary = f"On {device}, for a turn from {_origin_of(job)}: {attempt.description}"
        if attempt.remark:
            summary += f"\n{attempt.remark}"
        if verdict.reason == "secret":
            syncs = "" if is_local(job.chat_id) else ", and the chat syncs"
            summary += f"\nThis may show secrets to the model{syncs}: {listed(verdict.files, NAMED_FILES)}"
        if (
            self._may_suggest_auto
            and attempt.action.access == "command"
            and not self._permissions.policy.auto
        ):
            self._may_suggest_auto = False
            summary += (
                f"\nTip: `operit permissions mode auto` on {device} runs commands unasked, in a sandbox."
            )
        prefix = prefix_on_offer(self._permissions.policy, attempt.action)
        rule = rule_for_always(self._permissions.policy, attempt.action)
        began = trio.current_time()
        answer: Answer | None = None
        try:
            answer = await self._approvals.ask(job, _visible(summary), rule, prefix)
        finally:
            self._record(
                "permission_ask_resolved",
                attempt,
                actor=answer.by.node_id if answer else None,
                decision="allow" if answer and answer.allow else "deny",
                reason=_how_answered(answer),
                latency_ms=_since(began),
            )
        if answer.has_lapsed:
            raise OperitError(
                Code.FORBIDDEN,
                f"Nobody answered in time, so {attempt.action.tool} was not run on {device}. "
                "Don't work around it. Say what is left undone, and why.",
            )
        if not answer.allow:
            refusal = f"The user said no, so {attempt.action.tool} was not run on {device}."
            advice = "Don't work around it. Ask them what to do instead."
            if answer.reason:
                advice = f"They said: {answer.reason}"
            raise OperitError(Code.FORBIDDEN, f"{refusal} {advice}")

    def _record(self, type: str, attempt: Attempt, **fields: Unpack[Fields]) -> None:
        job = attempt.job
        common = Fields(
            actor=attempt.actor,
            origin_node_id=job.origin_node_id,
            sender_node_id=job.sender.node_id if job.sender else None,
            previous_hop=job.previous_hop,
            chat_id=job.chat_id,
            trace_id=job.turn_id,
            tool=attempt.action.tool,
        )
        quotes = type in ("permission_decision", "tool_execute_start")
        self._audit.record(
            type, details={"action": attempt.description} if quotes else None, **common | fields
        )


def _how_answered(answer: Answer | None) -> str:
    if answer is None:
        return "cancelled"
    if answer.has_lapsed:
        return "lapsed"
    return "always" if answer.allow and answer.always else "once"


def _origin_of(job: Job) -> str:
    if job.sender is None:
        return job.origin_name
    # With its id, since a node chooses its own name.
    return f"{job.origin_name}, according to {job.sender.name} ({job.sender.node_id[:8]})"


def _since(began: float) -> float:
    return round((trio.current_time() - began) * 1000, 1)


def _visible(text: str) -> str:
    """Spell out characters that could hide or reorder part of a question."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
