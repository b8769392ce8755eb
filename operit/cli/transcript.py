"""A chat as people read it: a live turn or stored messages, with the device on every step."""

import msgspec

from operit.api.chats import StoredMessage
from operit.api.turns import TurnEvent
from operit.cli.names import Names
from operit.cli.output import Output, Part, Styled, bad, bold, dim, uneasy
from operit.cli.text import count, fit, harmless, one_line, plain

RESULT_LINES = 6
STEP_COLUMNS = 200  # when there is no terminal to fit
_RULE_COLUMNS = 60
_SUBJECTS = ("pattern", "path", "url", "node_id", "name", "query", "text", "task_id")


def parsed_arguments(arguments: str) -> object:
    """The model's arguments as a value, or as it wrote them if they aren't JSON."""
    try:
        return msgspec.json.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return arguments


def event_fields(event: TurnEvent) -> dict[str, object]:
    fields: dict[str, object] = msgspec.to_builtins(event)
    if event.arguments is not None:
        fields["arguments"] = parsed_arguments(event.arguments)
    return fields


class Transcript:
    def __init__(self, out: Output, names: Names, *, full: bool = False) -> None:
        """Unless `full`, long steps and results are cut."""
        self._out = out
        self._names = names
        self._full = full
        self._flowing: tuple[str, str] | None = None  # the kind and device of the text being written
        self._held = ""  # trailing white space, which is shown only if more text follows

    def event(self, event: TurnEvent) -> None:
        device, text = event.node_id, event.text or ""
        match event.event:
            case "text" | "reasoning":
                self._flow(event.event, device, text)
            case "tool_call":
                self._call(device, event.name or "", event.arguments or "")
            case "tool_result":
                self._result(event.name or "", event.ok is not False, event.output or "")
            case "handoff":
                self._handoff(event.source, event.to)
            case "takeover":
                self._banner(
                    self._names.styled(device), " takes over from ", self._names.styled(event.source)
                )
            case "approval_request":
                self._step(device, bold("needs approval", "yellow"))
                for line in (event.summary or "").split("\n"):  # never cut: it is what is being agreed to
                    self._out.line(uneasy("  ? "), line)
            case "approval_resolved":
                self._line(dim(f"  ? {one_line(event.summary or 'answered')}"))
            case "user_message":
                self.user(text)
            case "queued":
                self._line(dim("Queued: the model gets it before its next request."))
            case "notice":
                self._notice(text)
            case "turn_finished":
                self.end_line()

    def message(self, stored: StoredMessage) -> None:
        message, device = stored.message, stored.node_id
        match message.role:
            case "user":
                self.user(message.text + "".join(f" [{image.media_type}]" for image in message.images))
            case "notice":
                self._notice(message.text)
            case "tool":
                self._result(message.tool, message.ok, message.text, handoff_follows=False)
            case "assistant":
                self._flow("reasoning", device, message.reasoning if self._full else "")
                self._flow("text", device, message.text)
                for call in message.calls:
                    self._call(device, call.name, call.arguments)
        self.end_line()

    def user(self, text: str) -> None:
        self._line(bold("you"), dim(" › "), bold(plain(text)))

    def how_to_answer(self, approval_id: str) -> None:
        self._out.hint("  Allow it", f"approvals allow {approval_id}")
        self._out.hint("  Refuse  ", f"approvals deny {approval_id}")

    def end_line(self) -> None:
        if self._flowing:
            self._flowing, self._held = None, ""
            self._out.line()

    def _flow(self, kind: str, device: str, text: str) -> None:
        if self._flowing != (kind, device):
            if not (text := text.lstrip("\r\n")).strip():
                return
            self.end_line()
            self._out.write(self._speaker(device), dim(" › " if kind == "text" else " thinks › "))
            self._flowing = kind, device
        text = self._held + text
        shown = text.rstrip()
        self._held = text[len(shown) :]
        self._out.write(Styled(plain(shown), dim=kind == "reasoning"))

    def _call(self, device: str, tool: str, arguments: str) -> None:
        values = parsed_arguments(arguments)
        fields = values if isinstance(values, dict) else {}
        if tool == "run_shell" and "command" in fields:
            tool, subject = "$", str(fields["command"])
        elif named := [str(fields[key]) for key in _SUBJECTS if key in fields]:
            subject = arguments if self._full else " ".join(named[:2])
        else:
            subject = "" if values == {} else arguments
        if not self._full:
            subject = self._cut(
                subject.strip().replace("\n", " ↵ "), len(self._names(device)) + len(tool) + 2
            )
        self._step(device, dim(tool) if tool == "$" else tool, f" {subject}".rstrip())

    def _result(self, tool: str, ok: bool, output: str, *, handoff_follows: bool = True) -> None:
        lines = plain(output).strip("\n").split("\n")
        if tool == "switch_core" and ok and handoff_follows:
            lines = lines[1:]  # the handoff says the same as the first; any others are warnings
        # An edit's result is its diff, which is what the user is watching for.
        limit = len(lines) if self._full else RESULT_LINES * (5 if tool == "edit_file" else 1)
        shown = lines if len(lines) <= limit + 1 else lines[:limit]
        for line in shown:
            text = line if self._full or not ok else self._cut(line, 4)
            colour = {"+": "green", "-": "red"}.get(line[:1]) if tool == "edit_file" else None
            self._line(dim("  │ ") if ok else bad("  ✗ "), Styled(text, colour, dim=ok and not colour))
        if len(shown) < len(lines):
            self._line(dim(f"  │ … {count(len(lines) - len(shown), 'more line')}"))

    def _handoff(self, source: str | None, target: str | None) -> None:
        self._banner(self._names.styled(source), bold(" ──▶ "), self._names.styled(target))

    def _banner(self, *parts: Part) -> None:
        used = sum(len(part if isinstance(part, str) else part.text) for part in parts)
        rest = "━" * max(min(self._out.columns, _RULE_COLUMNS) - used - 5, 3)
        self._line(uneasy("━━━ "), *parts, uneasy(f" {rest}"))

    def _notice(self, text: str) -> None:
        self.end_line()
        self._out.labelled(bold("note:", "yellow"), plain(text))

    def _step(self, device: str, *parts: Part) -> None:
        self._line(self._speaker(device), " ", *parts)

    def _speaker(self, device: str) -> Styled:
        return self._names.styled(device) if device else bold("assistant")  # imported, it has no device

    def _cut(self, text: str, indent: int) -> str:
        return fit(harmless(text.expandtabs(4)), max(min(self._out.columns, STEP_COLUMNS) - indent, 20))

    def _line(self, *parts: Part) -> None:
        self.end_line()
        self._out.line(*parts)
