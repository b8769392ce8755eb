// A new chat. It is made only when there is something to say.

import { begin, composer } from "./composer.js";
import { h, prose, select } from "./dom.js";
import { live, topBar } from "./frame.js";
import { call } from "./link.js";
import { deviceTag, state } from "./state.js";

export function homeView(signal) {
  const [devices, options] = [h("p.devices"), h("div.options")];
  let made = null; // kept, so that trying again after a failed send leaves no second empty chat

  async function start(text) {
    const chosen = (label) => options.querySelector(`[aria-label=${label}]`)?.value || null;
    const wanted = { project: chosen("Project"), agent: chosen("Agent") };
    if (made?.key !== JSON.stringify(wanted))
      made = { key: JSON.stringify(wanted), ...(await call("chat.new", wanted)) };
    if (chosen("Model")) await call("chat.model", { chat: made.chat_id, model: chosen("Model") });
    await begin("turn.send", { chat: made.chat_id, text, queue: true });
    location.hash = `#/chat/${made.chat_id}`;
    return true;
  }

  async function choices() {
    const [projects, agents, models] = await Promise.all(
      ["project.list", "agent.list", "model.list"].map((method) => call(method)),
    );
    if (!models.length)
      return h("p.notice", prose("There is no model yet. Add one with `operit model add NAME`."));
    const choice = (label, none, items) =>
      select(label, [["", none], ...items.map(({ name }) => [name, name])]);
    return [
      projects.length > 0 && choice("Project", "No project", projects),
      agents.length > 0 && choice("Agent", "Default agent", agents),
      models.length > 1 && choice("Model", "Default model", models),
    ];
  }

  live(options, choices, signal);
  live(
    devices,
    () => state.devices.filter((it) => it.reachable && it.storage).map((it) => deviceTag(it.node_id)),
    signal,
  );
  return [
    topBar(h("h1", "New chat")),
    h(
      "div.welcome",
      h("div.column", h("h2", "What shall we work on?"), devices, composer("new", start).element, options),
    ),
  ];
}
