// A new chat. It is made only when there is something to say.

import { whyNoTurns } from "./chat-actions.js";
import { composer } from "./composer.js";
import { h, select } from "./dom.js";
import { recall, remember } from "./drafts.js";
import { goTo, live, notice, topBar } from "./frame.js";
import { act, call, failure } from "./link.js";
import { send } from "./outbox.js";
import { deviceTag, nameOf, ownName, reaches, runsChats, state } from "./state.js";

const LOCAL = "local"; // no device has this id

export function homeView(signal) {
  const [devices, options] = [h("p.devices"), h("div.options")];
  // It lasts as the draft does, or a message that was meant for a local chat could go out.
  const chosen = new Map(recall("choices"));
  const input = composer("new", start);
  const runners = () => state.devices.filter((it) => reaches(it.node_id) && runsChats(it));

  async function start(draft) {
    const [model, place] = [chosen.get("Model"), chosen.get("Device")];
    const wanted = { project: chosen.get("Project"), agent: chosen.get("Agent") };
    const isElsewhere = place && place !== LOCAL;
    if (isElsewhere && !reaches(place))
      throw failure("NODE_UNREACHABLE", `${nameOf(place)} can't be reached.`);
    const { chat_id: chat } = await act(place === LOCAL ? "chat.new_local" : "chat.new", wanted);
    try {
      if (model) await act("chat.model", { chat, model });
      if (isElsewhere) await act("chat.move", { chat, node: place });
    } catch (error) {
      // The draft stays, and trying again makes another. The first error is the one to show.
      await act("chat.delete", { chat }).catch(() => {});
      throw error;
    }
    send(chat, draft);
    remember("choices", null);
    goTo(`#/chat/${chat}`, signal);
    return true;
  }

  async function choices() {
    const barred = whyNoTurns();
    if (barred) return refuse(barred);
    const [projects, agents, models] = await Promise.all(
      ["project.list", "agent.list", "model.list"].map((method) => call(method)),
    );
    if (!models.length) return refuse("There is no model yet. Add one with `operit model add NAME`.");
    input.element.hidden = false;
    const named = (items) => items.map(({ name, local }) => [name, local ? `${name} (local)` : name]);
    // All of them, so that a device that goes away doesn't silently undo the choice.
    const others = state.devices.filter((it) => runsChats(it) && it.node_id !== state.status.node_id);
    const places = [
      ["", state.status.storage ? `Start on ${ownName()}` : "Start on the nearest device"],
      ...others.map(({ node_id }) => [node_id, `Start on ${nameOf(node_id)}`]),
      ...(state.status.storage ? [[LOCAL, `Local: never leaves ${ownName()}`]] : []),
    ];
    return [
      choice("Device", places),
      projects.length > 0 && choice("Project", [["", "No project"], ...named(projects)]),
      agents.length > 0 && choice("Agent", [["", "Default agent"], ...named(agents)]),
      models.length > 1 && choice("Model", [["", "Default model"], ...named(models)]),
    ];
  }

  function choice(label, items) {
    if (!items.some(([value]) => value === chosen.get(label))) chosen.delete(label);
    const element = select(label, items, chosen.get(label));
    element.addEventListener("change", () => remember("choices", [...chosen.set(label, element.value)]));
    return element;
  }

  function refuse(why) {
    input.element.hidden = true;
    return notice(why);
  }

  live(options, choices, signal);
  live(devices, () => runners().map((it) => deviceTag(it.node_id)), signal);
  return [
    topBar(h("h1", "New chat")),
    h("div.welcome", h("div.column", h("h2", "What shall we work on?"), devices, input.element, options)),
  ];
}
