"""The tool loop: ask the model, run its calls, and go round until it is done or the turn moves."""

from collections.abc import Callable, Sequence

import trio

from operit.agent import compaction
from operit.agent.briefer import Briefer
from operit.agent.context import SystemPrompt, system_prompt
from operit.agent.history import for_model, notice, result_of
from operit.agent.library import Library
from operit.agent.remit import Remit, remit_of
from operit.agent.surroundings import Models, Turn
from operit.agent.toolbox import Toolbox
from operit.api.messages import Message, ToolCall, ToolSpec
from operit.api.wording import listed
from operit.data.entries import Entry
from operit.data.settings import ModelProfile, model_of
from operit.host.interface import Job, Workplace, Workplaces
from operit.host.tools.runner import ToolRunner
from operit.host.tools.shell import waited_in_vain, without_task_id
from operit.link.errors import Code, OperitError
from operit.models.provider import Prompt
from operit.models.tool_limits import within_limit
from operit.store.store import Store

MAX_REPEATS = 5
_AWAY_RETRY_SECONDS = 1


async def run_agent(
    turn: Turn,
    job: Job,
    *,
    store: Store,
    library: Library,
    new_briefer: Callable[[Job, Workplace], Briefer],
    workplaces: Workplaces,
    models: Models,
    runner: ToolRunner,
) -> None:
    """Returns once the turn has ended or moved."""
    remit = await store.peek(lambda db: remit_of(db, job.chat_id))
    workplace = await workplaces.workplace(job.project, job.copy)
    loop = Loop(
        turn,
        job.chat_id,
        await system_prompt(remit.agent, library),
        briefer=new_briefer(job, workplace),
        tools=Toolbox(remit, job, runner=runner),
        models=models,
        store=store,
    )
    if compaction.was_asked_for(turn.history):
        await loop.compact()
    while not turn.has_ended:
        check_progress(turn.history, remit)
        await loop.step()


class Loop:
    def __init__(
        self,
        turn: Turn,
        chat: str,
        system: SystemPrompt,
        *,
        briefer: Briefer,
        tools: Toolbox,
        models: Models,
        store: Store,
    ) -> None:
        self._turn = turn
        self._chat = chat
        self._system = system
        self._briefer = briefer
        self._tools = tools
        self._models = models
        self._store = store
        self._fixed_bytes = 0  # of the system prompt and the tools, in the latest request

    async def step(self) -> None:
        reply = await self._next_reply()
        self._turn.add(reply)
        if reply.calls:
            await self._run_calls(reply.calls)
        else:
            await self._turn.complete()

    async def compact(self) -> None:
        profile = await self._profile()
        async with self._turn.asking():
            summary = await compaction.summarise(self._turn.history, profile, self._models, whole=True)
        if summary:
            self._turn.add(summary=summary)
        else:
            self._turn.add(notice("There was too little in this chat to summarise."))
        await self._turn.complete()

    async def _profile(self) -> ModelProfile:
        return await self._store.peek(lambda db: model_of(db, self._chat))

    async def _offered_tools(self, profile: ModelProfile) -> Sequence[ToolSpec]:
        specs, left_out = within_limit(await self._tools.specs(), profile.protocol, profile.url)
        if left_out:
            warning = notice(
                f"The model {profile.name} takes {len(specs)} tools, so these are left out: "
                f"{listed(left_out)}. To choose, give the chat's agent a list of tools, or remove an MCP server."
            )
            if all(entry.message != warning for entry in self._turn.history):
                self._turn.add(warning)
        return specs

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        # The profile is read again, since a local server tells its size only once it has answered.
        room = compaction.room_for_results((await self._profile()).context_tokens, self._fixed_bytes)
        for index, call in enumerate(calls):
            # A switch that takes no files has no effect of its own, so its call and its result can share a commit.
            is_switch = self._tools.is_plain_switch(call)
            if not is_switch:
                await self._turn.begin_call(call)
            result, target = await self._tools.run(call, compaction.share_of(room, len(calls) - index))
            room -= len(result.text.encode())
            if target:
                skipped = "Not run: the device changed. Call it again if you still want it here."
                rest = [result_of(later, False, skipped) for later in calls[index + 1 :]]
                return await self._turn.hand_off(target, [result, *rest])
            if is_switch:
                self._turn.add(result)
            else:
                await self._turn.end_call(result)

    async def _next_reply(self) -> Message:
        """Gets past what a turn can outlast: one overflow, and the absence of the model's device."""
        turn = self._turn
        overflowed = compacted = told = False
        while True:
            await turn.make_ready_to_ask()
            profile = await self._profile()
            specs = await self._offered_tools(profile)
            system = self._system.text(profile.context_tokens)
            fixed = len(system) + sum(len(spec.description) + len(spec.parameters) for spec in specs)
            self._fixed_bytes = fixed
            await self._briefer.brief(turn, profile.context_tokens, self._tools.server_instructions(specs))
            messages = for_model(turn.history, self._briefer.memories)
            used = compaction.tokens_used(turn.history, messages, fixed)
            try:
                full = overflowed or compaction.is_nearly_full(used, profile.context_tokens)
                if full and not compacted:
                    async with turn.asking():
                        summary = await compaction.summarise(
                            turn.history, profile, self._models, overflowed=overflowed
                        )
                    compacted = True
                    if summary:
                        turn.add(summary=summary)
                        continue
                prompt = Prompt(system, messages, specs)
                async with turn.asking() as stream:
                    reply = await self._models.complete(profile, prompt, stream)
                return reply
            except OperitError as error:
                if error.code == Code.CONTEXT_OVERFLOW and not overflowed:
                    overflowed, compacted = True, False
                    if turn.keep_partial_reply():
                        turn.add(notice("That reply ran out of context. Go on from where it stopped."))
                elif error.code == Code.MODEL_DEVICE_AWAY:
                    if turn.keep_partial_reply() or not told:
                        turn.add(notice(error.message))
                    else:
                        await trio.sleep(_AWAY_RETRY_SECONDS)
                    told = True
                elif error.code == Code.CONTEXT_OVERFLOW:
                    raise compaction.explain_overflow(error, profile, fixed, len(specs)) from None
                else:
                    raise


def check_progress(history: Sequence[Entry], remit: Remit) -> None:
    """Read from the line itself, so the limits hold across switches."""
    steps = 0
    outcomes: list[tuple[str, str, str]] = []  # newest first
    results: dict[str, str] = {}
    for entry in reversed(history):
        if entry.started:
            break
        if message := entry.message:
            steps += message.role == "assistant"
            results[message.call_id] = message.text
            outcomes += [
                (call.name, call.arguments, results.get(call.id, "")) for call in reversed(message.calls)
            ]
    latest = {(name, arguments, without_task_id(text)) for name, arguments, text in outcomes[:MAX_REPEATS]}
    is_waiting = any(waited_in_vain(name, text) for name, _, text in outcomes[:1])
    if len(outcomes) >= MAX_REPEATS and len(latest) == 1 and not is_waiting:
        raise OperitError(
            Code.AGENT_LOOPING,
            f"The model got the same result from the same {outcomes[0][0]} call {MAX_REPEATS} times in a row. "
            "Send it a hint, or go on with `operit chat resume`.",
        )
    if steps >= remit.steps:
        raise remit.out_of_steps()
