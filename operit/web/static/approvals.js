// Questions that devices are waiting on.

import { h, icon } from "./dom.js";
import { empty, live, sheet } from "./frame.js";
import { call } from "./link.js";
import { deviceTag, state } from "./state.js";
import { spelled, titleOf } from "./text.js";

export function approvalCard({ approval_id, node_id, chat_id, summary }, withChat) {
  const answer = (allow, always) => ({
    type: "button",
    // The second half of a double click would land on the next question.
    onclick: (event) => event.detail < 2 && call("approvals.answer", { approval_id, allow, always }),
  });
  const chat = state.running.find((turn) => turn.chat_id === chat_id) ?? {};
  return h(
    "section.approval",
    { "aria-label": "Approval", "data-id": approval_id },
    h(
      "header",
      icon("shield"),
      deviceTag(node_id),
      "needs your approval",
      withChat && h("a", { href: `#/chat/${chat_id}` }, titleOf(chat)),
    ),
    h("pre", spelled(summary)),
    h(
      "div.actions",
      h("button", answer(false, false), "Deny"),
      h("button", answer(true, true), "Always allow"),
      h("button.primary", answer(true, false), "Allow once"),
    ),
  );
}

export function approvalsView(signal) {
  const list = h("div.stack");
  const nothing = () =>
    empty(
      "Nothing is waiting",
      "When a device needs your approval for a step, it asks here and in the chat.",
    );
  live(
    list,
    () => (state.approvals.length ? state.approvals.map((it) => approvalCard(it, true)) : nothing()),
    signal,
  );
  return sheet("Approvals", null, list);
}
