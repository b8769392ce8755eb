// Models and memory, which the whole Space shares.

import { confirmed, h, iconButton, prose, toast } from "./dom.js";
import { empty, live, sheet } from "./frame.js";
import { call } from "./link.js";
import { nameOf } from "./state.js";

const ADDING =
  "Add one on a device with `operit model add NAME`, so that its key never passes through a browser.";

export function modelsView(signal) {
  const list = h("div");
  async function rows() {
    const models = await call("model.list");
    return models.length
      ? [h("ul.rows", models.map(model)), h("p.hint", prose(ADDING))]
      : empty("No models", ADDING);
  }
  live(list, rows, signal);
  return sheet("Models", null, list);
}

function model({ name, model: id, url, default: isDefault, shared, direct, node_id }) {
  async function test() {
    toast(`Asking ${name}…`);
    toast(`${name} answered in ${Math.round((await call("model.test", { name })).elapsed_ms)} ms.`);
  }
  return h(
    "li",
    h(
      "div.grow",
      h(
        "div.line",
        h("b", name),
        isDefault && h("span.pill.accent", "default"),
        shared && h("span.pill", "shared key"),
      ),
      h("small", `${id} · ${direct ? url : `through ${nameOf(node_id)}`}`),
    ),
    !isDefault && h("button", { onclick: () => call("model.use", { name }) }, "Make default"),
    h("button", { onclick: test }, "Test"),
  );
}

export function memoryView(signal) {
  const list = h("div");
  const text = h("input.grow", {
    "aria-label": "New memory",
    placeholder: "Something to remember",
    required: true,
  });
  const search = h("input", {
    type: "search",
    "aria-label": "Search memory",
    placeholder: "Search",
    oninput: () => refresh(),
  });
  async function add(event) {
    event.preventDefault();
    await call("memory.add", { text: text.value });
    text.value = "";
  }
  async function rows() {
    const memories = await call("memory.list", { search: search.value });
    if (memories.length) return h("ul.rows", memories.map(memory));
    return search.value
      ? empty("No match", "Try other words.")
      : empty(
          "Nothing remembered yet",
          "What you or the agent add here is known in every chat, on every device.",
        );
  }
  const refresh = live(list, rows, signal);
  return sheet("Memory", search, h("form.line", { onsubmit: add }, text, h("button.primary", "Add")), list);
}

function memory({ id, text }) {
  const forget = async () =>
    (await confirmed("Forget this?", text, "Forget")) && call("memory.remove", { id });
  return h(
    "li",
    { "data-id": id },
    h("p.grow", { dir: "auto" }, text),
    iconButton("trash", "Forget", forget),
  );
}
