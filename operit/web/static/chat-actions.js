// The dialogs about one chat.

import { confirmed, dialog, h, select } from "./dom.js";
import { call } from "./link.js";
import { deviceOf, deviceTag, state } from "./state.js";
import { titleOf } from "./text.js";

export async function moveChat({ chat_id: chat, binding }) {
  const note = (device) =>
    device.node_id === binding?.node_id ? "runs it now" : device.reachable ? device.platform : "unreachable";
  const choices = state.devices
    .filter((device) => device.storage)
    .map((device) =>
      h(
        "button.choice",
        { value: device.node_id, disabled: !device.reachable },
        deviceTag(device.node_id),
        h("small", note(device)),
      ),
    );
  const node = await dialog("Move this chat", [
    h("p", "Its next turn uses that device's files and terminal."),
    h("div.stack", choices),
  ]);
  if (node && node !== binding?.node_id) await call("chat.move", { chat, node });
}

export async function chatMenu(details) {
  const chat = details.chat_id;
  const title = h("input", { value: details.title, autofocus: true });
  const models = (await call("model.list")).map(({ name }) => [name, name]);
  const model = select("Model", [["", "Default"], ...models], details.model ?? "");
  const chosen = await dialog(
    "Chat options",
    [h("label", "Title", title), h("label", "Model", model)],
    h("button.primary.last", { value: "save" }, "Save"), // first, so that Enter chooses it
    h("button.risky", { value: "delete" }, "Delete"),
    h("button", { value: "fork" }, "Duplicate"),
  );
  if (chosen === "save") {
    if (title.value !== details.title) await call("chat.rename", { chat, title: title.value });
    if (model.value !== (details.model ?? "")) await call("chat.model", { chat, model: model.value || null });
  } else if (chosen === "fork") {
    location.hash = `#/chat/${(await call("chat.fork", { chat })).chat_id}`;
  } else if (chosen === "delete") {
    if (
      !(await confirmed(
        "Delete this chat?",
        `“${titleOf(details)}” is erased from every device, for good.`,
        "Delete",
      ))
    )
      return;
    await call("chat.delete", { chat });
    location.hash = "#/";
  }
}

/** False if the user would rather wait for the device that was in mid-turn. */
export async function mayTakeOver(details) {
  const device = deviceOf(details?.binding?.node_id);
  if (details?.status !== "unfinished" || !device || device.reachable) return true;
  const text = `${device.name} can't be reached. It may have run, or still be running, steps that aren't shown here.`;
  return dialog(
    "Take over?",
    h("p", text),
    h("button", { value: "" }, "Wait"),
    h("button.primary", { value: "yes" }, "Take over"),
  );
}
