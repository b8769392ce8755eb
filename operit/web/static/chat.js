// One chat: its history from the store, and its latest turn as it happens.

import { approvalCard } from "./approvals.js";
import { chatMenu, mayTakeOver, moveChat } from "./chat-actions.js";
import { begin, composer } from "./composer.js";
import { arrange, fill, h, icon, iconButton, prose, stickToEnd, toast, update } from "./dom.js";
import { empty, topBar } from "./frame.js";
import { call, gather, watch } from "./link.js";
import { deviceOf, deviceTag, keepFresh, nameOf, state } from "./state.js";
import { count, titleOf } from "./text.js";
import { Turn } from "./turn.js";

const TURNS_AT_ONCE = 30;
const RETRY_MS = 2000;
const ENDINGS = { cancelled: "Stopped.", interrupted: "Interrupted.", failed: "Failed." };

export function chatView(signal, chat, branch) {
  const [title, tools, branches, turns, foot, questions] = [
    "h1",
    "div.tools",
    "nav.branches",
    "div.turns",
    "div.foot",
    "div.questions",
  ].map((it) => h(it));
  const column = h("div.column", branches, turns, foot);
  const scroll = h(
    "div.scroll",
    { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Conversation" },
    column,
  );
  const stick = stickToEnd(scroll, column);
  const input = composer(chat, send, stop);
  foot.setAttribute("role", "status");

  let details, loadedHead;
  let history = []; // {key, messages}, one for each turn
  let drawn = new Map();
  let shown = TURNS_AT_ONCE;
  let latest = null; // the turn that was followed live
  let following = false;
  let ending = null; // of that turn, or why it can't be followed
  let queued = [];
  let justSent = false;

  const refresh = keepFresh(async () => {
    try {
      details = await call("chat.describe", { chat });
      if (!following && (justSent || loadedHead !== details.head)) await load();
      else if (!following && ending?.lost) follow();
    } catch (error) {
      if (!error.code || error.code === "OFFLINE") throw error;
      details = loadedHead = undefined;
      for (const part of [tools, branches, foot, questions]) fill(part);
      return fill(turns, empty("This chat can't be shown", error.message));
    }
    drawFrame();
  }, signal);

  async function load() {
    const wasSent = justSent;
    justSent = false;
    const messages = await gather("chat.read", { chat, branch });
    [history, loadedHead] = [[], details.head];
    for (const stored of messages) {
      const turn = stored.turn_id; // imported messages have none, and are split at each of the user's
      const opens =
        !history.length || history.at(-1).turn !== turn || (!turn && stored.message.role === "user");
      if (opens) history.push({ turn, key: turn ?? stored.id, messages: [] });
      history.at(-1).messages.push(stored);
    }
    if (details.status === "completed") queued = [];
    if (latest?.turn.key !== history.at(-1)?.key || ending?.lost) latest = ending = null;
    drawTurns();
    // Only its events say why a turn stopped early.
    const unexplained = details.status in ENDINGS && !ending;
    if (!branch && (wasSent || details.status === "unfinished" || unexplained)) follow();
  }

  /** Always from the turn's start, so that a reload, a wake and a first look are all the same. */
  async function follow() {
    following = true;
    try {
      await watch("turn.attach", { chat }, hear, signal);
    } catch (error) {
      if (!error.code) throw error;
      ending = { lost: true, text: error.code === "OFFLINE" ? null : error.message };
      drawFrame();
      await new Promise((resolve) => setTimeout(resolve, error.code === "OFFLINE" ? 0 : RETRY_MS));
    }
    following = false;
    refresh();
  }

  function hear(event) {
    if (event.event === "turn_started") {
      [latest, ending] = [{ turn: new Turn(event.turn_id) }, null];
      setTimeout(drawTurns); // by then, most of what it replaces has been replayed
    }
    if (event.event === "user_message") delivered(event.text);
    if (event.event === "turn_finished") ending = event;
    latest?.turn.event(event);
    if (latest) latest.device = event.to ?? event.node_id;
    if (event.event !== "text" && event.event !== "reasoning") drawFrame();
  }

  function delivered(text) {
    const first = queued.indexOf(text);
    queued = queued.filter((_, at) => at !== first);
  }

  function drawTurns() {
    const before = drawn;
    drawn = new Map();
    const elements = history.slice(-shown).map(({ key, messages }) => {
      // Events carry no images, so a finished turn that has some is drawn from the store.
      if (key === latest?.turn.key && (following || !messages.some((it) => it.message.images)))
        return latest.turn.element;
      const version = `${key} ${messages.at(-1).id}`;
      drawn.set(version, before.get(version) ?? storedTurn(key, messages));
      return drawn.get(version);
    });
    if (latest && !history.some(({ key }) => key === latest.turn.key)) elements.push(latest.turn.element);
    if (history.length > shown)
      elements.unshift(h("button.earlier", { onclick: showEarlier }, "Show earlier messages"));
    arrange(turns, elements);
  }

  function showEarlier() {
    const fromEnd = scroll.scrollHeight - scroll.scrollTop;
    stick(false);
    shown += TURNS_AT_ONCE;
    drawTurns();
    scroll.scrollTop = scroll.scrollHeight - fromEnd;
  }

  function drawFrame() {
    if (!details) return;
    const running =
      !branch && !ending?.status && (details.status === "unfinished" || Boolean(following && latest));
    const device = (following && latest?.device) || details.binding?.node_id;
    const asked = state.approvals.filter((approval) => approval.chat_id === details.chat_id);
    update(title, titleOf(details));
    update(
      tools,
      details.project && h("span.pill.wide-only", details.project),
      h(
        "button.plain",
        { title: "Move to another device", onclick: () => moveChat(details) },
        device ? deviceTag(device) : "Move",
        icon("down"),
      ),
      iconButton("more", "Chat options", () => chatMenu(details)),
    );
    update(branches, details.branches.length > 0 && lines());
    update(
      questions,
      asked.map((approval) => approvalCard(approval)),
    );
    update(
      foot,
      queued.map((text) => h("div.user.queued", text, h("small", "Waiting to be read"))),
      !branch && standing(running, device, asked),
    );
    input.setRunning(running);
  }

  function standing(running, device, asked) {
    const resume = h("button", { onclick: goOn }, running ? "Take over here" : "Resume");
    if (running && !deviceOf(device)?.reachable) {
      return h(
        "div.ending",
        h("p", `${nameOf(device)} can't be reached, and may still be running this turn.`),
        resume,
      );
    }
    if (ending?.lost && ending.text) return h("div.ending", h("p", prose(ending.text)));
    if (running) return !asked.length && h("p.working", h("span.pulse"), `Working on ${nameOf(device)}`);
    if (!(ending?.status in ENDINGS)) return null;
    return h(`div.ending.${ending.status}`, h("p", prose(ending.text ?? ENDINGS[ending.status])), resume);
  }

  const lines = () => [
    icon("branch"),
    h("a", { href: `#/chat/${chat}`, "aria-current": !branch && "page" }, "Main line"),
    details.branches.map(({ id, node_id, messages, excerpt }) =>
      h(
        "a",
        { href: `#/chat/${chat}/${id}`, title: excerpt, "aria-current": id === branch && "page" },
        `Branch on ${nameOf(node_id)}, ${count(messages, "message")}`,
      ),
    ),
  ];

  async function send(text) {
    if (!(await mayTakeOver(details))) return false;
    // Before it is sent, since the turn may deliver it sooner than the node says that it is queued.
    queued.push(text);
    try {
      return began(await begin("turn.send", { chat, text, queue: true }));
    } catch (error) {
      delivered(text);
      throw error;
    }
  }

  async function goOn() {
    if (await mayTakeOver(details)) began(await begin("turn.resume", { chat }));
  }

  function began(outcome) {
    if (outcome === "turn_started") queued = []; // what a stopped turn left goes before this one
    justSent = true;
    refresh();
    stick(true);
    return true;
  }

  async function stop() {
    const { status, detail } = await call("turn.cancel", { chat });
    if (status !== "cancelled") toast(detail);
  }

  async function fork() {
    location.hash = `#/chat/${(await call("chat.fork", { chat, branch })).chat_id}`;
  }

  const apart = h(
    "div.ending",
    h("p", "This line grew while devices were apart."),
    h("button.primary", { onclick: fork }, "Continue in a new chat"),
  );
  return [
    topBar(title, tools),
    scroll,
    h("div.dock", h("div.column", branch ? apart : [questions, input.element])),
  ];
}

function storedTurn(key, messages) {
  const turn = new Turn(key);
  for (const stored of messages) turn.message(stored);
  return turn.element;
}
