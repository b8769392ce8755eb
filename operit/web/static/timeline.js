// A chat's turns: a stretch of its stored history, with the latest turn drawn from its events.

import { arrange, h, stickToEnd } from "./dom.js";
import { parsed } from "./markdown.js";
import { nameOf } from "./state.js";
import { refold } from "./step.js";
import { Turn } from "./turn.js";

const TURNS_AT_ONCE = 30;

export class Timeline {
  element = h("div.turns");
  live = null; // the turn that is followed, or was last
  #history = []; // {key, messages}, one for each turn
  #drawn = new Map();
  #range = { from: null, to: Infinity };
  #unsaved = new Map(); // by turn, a reply that was being written when its device was lost
  #isRunning = false;
  #scroll;
  #stick;
  #actions;

  constructor(actions) {
    this.#actions = actions;
  }

  scrollsIn(scroll, column) {
    [this.#scroll, this.#stick] = [scroll, stickToEnd(scroll, column)];
  }

  has(id) {
    return this.#history.some(({ messages }) => messages.some((it) => it.id === id));
  }

  get lastTurn() {
    return this.#history.findLast((group) => group.turn)?.key;
  }

  /** Take the stored messages. `draw` shows them. */
  load(messages, isRunning) {
    const groups = (this.#history = []);
    for (const stored of messages) {
      const [turn, { role }] = [stored.turn_id, stored.message];
      // Imported messages have no turn. Nor has the result that a later turn gives to an interrupted call.
      const continues = turn
        ? groups.at(-1)?.turn === turn
        : role === "tool" || (role !== "user" && !groups.at(-1)?.turn);
      if (!continues || !groups.length) groups.push({ turn, key: turn ?? stored.id, messages: [] });
      groups.at(-1).messages.push(stored);
    }
    this.#isRunning = isRunning;
    this.#range.from ??= Math.max(0, groups.length - TURNS_AT_ONCE);
    this.#range.from = Math.min(this.#range.from, Math.max(0, groups.length - 1));
  }

  hear(event) {
    if (event.event === "turn_started") this.live = new Turn(event.turn_id, this.#actions);
    // An ending that the turn's own device didn't tell may come in the middle of a reply.
    if (event.event === "turn_finished" && event.status !== "completed") this.keepUnsaved();
    const opening = event.turn_id && this.#history.find(({ key }) => key === event.turn_id)?.messages[0];
    this.live?.event(event, opening?.message.images);
    if (event.event === "turn_started") setTimeout(() => this.draw()); // by then, most has been replayed
  }

  /** For when the events have stopped: what is drawn next comes from the store, which may lack it. */
  keepUnsaved() {
    const reply = this.live?.unfinishedReply;
    if (reply) this.#unsaved.set(this.live.key, reply);
  }

  async draw() {
    this.#elements(); // which starts their parsing, so that they don't show empty
    await parsed();
    arrange(this.element, this.#elements());
    refold(this.element);
  }

  /** Show the unsaved replies that their turns don't hold, but for one that is still being told. */
  markUnsaved(beingTold) {
    for (const turn of [...this.#drawn.values(), this.live].filter(Boolean)) {
      const reply = this.#unsaved.get(turn.key);
      const shown = turn.element.querySelector(".unsaved");
      if (!reply || turn.says(reply.text) || (beingTold && turn === this.live)) shown?.remove();
      else if (!shown) turn.element.append(unsavedReply(reply));
    }
  }

  async toEnd() {
    if (this.#range.to !== Infinity) {
      this.#range = { from: Math.max(0, this.#history.length - TURNS_AT_ONCE), to: Infinity };
      await this.draw();
    }
    this.#stick(true);
  }

  /** Show the turns around a stored message. Resolves to its elements. */
  async goTo(id) {
    const at = this.#history.findIndex(({ messages }) => messages.some((it) => it.id === id));
    this.#range = { from: Math.max(0, at - TURNS_AT_ONCE / 2), to: this.#upTo(at + TURNS_AT_ONCE / 2) };
    this.#stick(false);
    await this.draw();
    return [...this.#drawn.values()].flatMap((turn) => turn.places.get(id) ?? []);
  }

  #upTo(end) {
    return end < this.#history.length ? end : Infinity;
  }

  #elements() {
    const [before, { from, to }] = [this.#drawn, this.#range];
    this.#drawn = new Map();
    const elements = this.#history.slice(from, to).map(({ key, messages }) => {
      if (key === this.live?.key) return this.live.element;
      const isOver = !this.#isRunning || key !== this.lastTurn;
      const version = `${key} ${messages.at(-1).id} ${isOver}`;
      this.#drawn.set(version, before.get(version) ?? this.#stored(key, messages, isOver));
      return this.#drawn.get(version).element;
    });
    if (from > 0) elements.unshift(this.#earlier);
    if (to !== Infinity) elements.push(this.#later);
    else if (this.live && !elements.includes(this.live.element)) elements.push(this.live.element);
    return elements;
  }

  #stored(key, messages, isOver) {
    const turn = new Turn(key, this.#actions);
    for (const stored of messages) turn.message(stored);
    if (isOver) turn.end();
    return turn;
  }

  #earlier = h("div.more", h("button", { onclick: () => this.#showEarlier() }, "Show earlier messages"));

  #later = h(
    "div.more",
    h("button", { onclick: () => this.#showLater() }, "Show later messages"),
    h("button", { onclick: () => this.toEnd() }, "Go to the end"),
  );

  async #showEarlier() {
    const fromEnd = this.#scroll.scrollHeight - this.#scroll.scrollTop;
    this.#stick(false);
    this.#range.from = Math.max(0, this.#range.from - TURNS_AT_ONCE);
    await this.draw();
    this.#scroll.scrollTop = this.#scroll.scrollHeight - fromEnd;
  }

  async #showLater() {
    this.#stick(false);
    this.#range.to = this.#upTo(this.#range.to + TURNS_AT_ONCE);
    await this.draw();
  }
}

const unsavedReply = ({ device, text }) =>
  h(
    "div.unsaved",
    h("p.unparsed", text),
    h("small", `${nameOf(device)} was lost as it wrote this. It isn't in the saved chat.`),
  );
