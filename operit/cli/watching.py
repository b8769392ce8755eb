"""Following a turn to its end. Only Ctrl-C cancels it: however else this process ends, the turn goes on."""

import signal
from collections.abc import Callable

import trio

from operit.api.turns import Attach, Cancel, Resume, Send, TurnEvent
from operit.cli.asking import Asker
from operit.cli.names import device_names
from operit.cli.output import Output, dim
from operit.cli.text import plain, short
from operit.cli.transcript import ChatPrinter, event_fields
from operit.link.caller import Caller
from operit.link.errors import OperitError, ungrouped

TurnRequest = Send | Resume | Attach


class _AnswerAlone:
    """For a pipe: it gets the last message of the turn, and the transcript gets what came before."""

    def __init__(self, out: Output, transcript: ChatPrinter) -> None:
        self._out = out
        self._transcript = transcript
        self._pieces: list[TurnEvent] = []

    def event(self, event: TurnEvent) -> None:
        if event.event == "text":
            self._pieces.append(event)
            return
        if event.event == "turn_finished" and event.status == "completed":
            self._transcript.end_line()
            self._out.line(plain("".join(piece.text or "" for piece in self._pieces)).strip("\n"))
        elif event.event in ("tool_call", "user_message", "turn_finished"):
            for piece in self._pieces:
                self._transcript.event(piece)
            self._pieces.clear()
        self._transcript.event(event)


async def watch_turn(
    node: Caller, out: Output, request: TurnRequest, *, detach: bool = False, answer_alone: bool = False
) -> None:
    """Raises unless the turn completes. With `answer_alone`, a pipe gets no steps: standard error does."""
    piped = answer_alone and not out.json and not out.is_terminal
    transcript = ChatPrinter(out.aside if piped else out, await device_names(node, out))
    show: Callable[[TurnEvent], None] = _AnswerAlone(out, transcript).event if piped else transcript.event
    begun = trio.Event()
    with ungrouped():
        async with trio.open_nursery() as nursery, node.watch(request) as events:
            await nursery.start(_cancel_on_interrupt, node, out, request.chat, begun, transcript)
            asker = Asker(node, out, nursery)
            try:
                async for event in events:
                    begun.set()
                    if event.event in ("approval_resolved", "tool_result", "turn_finished"):
                        asker.withdraw()
                    out.data(event_fields(event))
                    if event.event == "turn_started" and isinstance(request, Attach) and event.text:
                        transcript.user(event.text)
                    show(event)
                    if event.event == "approval_request" and event.approval_id:
                        (asker.ask if out.may_prompt else transcript.how_to_answer)(event.approval_id)
                    if event.event == "turn_finished" and event.status != "completed":
                        raise turn_failure(event)
                    if detach and event.event in ("turn_started", "queued"):
                        out.hint("It runs on. Watch it", f"chat attach {short(event.chat_id)}")
                        break
            finally:
                asker.withdraw()
                transcript.end_line()
            nursery.cancel_scope.cancel()


def turn_failure(finished: TurnEvent) -> OperitError:
    status = finished.status or "failed"
    message = finished.text or ("The turn failed." if status == "failed" else f"The turn was {status}.")
    if status == "interrupted" and "chat resume" not in message:
        message += f" Go on with `operit chat resume {short(finished.chat_id)}`."
    return OperitError(finished.code or f"TURN_{status.upper()}", message)


async def _cancel_on_interrupt(
    node: Caller,
    out: Output,
    chat: str,
    begun: trio.Event,
    transcript: ChatPrinter,
    *,
    task_status: trio.TaskStatus[None],
) -> None:
    # Once this block is left, a second Ctrl-C is an ordinary KeyboardInterrupt.
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        task_status.started()
        await anext(interrupts)
    transcript.end_line()
    out.aside.line(dim("Cancelling the turn. Ctrl-C again leaves at once."))
    await begun.wait()  # a cancel that overtook the send would find nothing to stop
    cancellation = await node.call(Cancel(chat))
    if cancellation.status == "requested":
        out.warn(cancellation.detail)
