// One tool call, folded to a line, with its result.

import { plain } from "./ansi.js";
import { pictures } from "./attachments.js";
import { fill, h, icon, prose } from "./dom.js";
import { diff } from "./markdown.js";
import { Parts } from "./parts.js";
import { count, spelled } from "./text.js";
import { notRun } from "./words.js";

const SUBJECTS = ["command", "pattern", "path", "url", "node_id", "name", "query", "text", "task_id"];
const DIFF_HEADER = /^(Replaced .*\n)?--- .*\n\+\+\+ .*\n/;
const IN_PARTS = ["run_on", "delegate"];

const unfolded = new Map(); // what the user opened or closed, which outlasts a redraw

/** For steps that were made a while before they were shown, when the user still saw their predecessors. */
export function refold(element) {
  for (const step of element.querySelectorAll("details.step"))
    step.open = unfolded.get(step.dataset.key) ?? step.open;
}

export class Step {
  #outcome = h("span.outcome.waiting");
  #body = h("div.body");
  #parts = new Parts();
  #details;
  #key;
  #name;

  constructor(key, name, given = "") {
    [this.#key, this.#name] = [key, name];
    const fields = fieldsOf(given);
    const subject = SUBJECTS.filter((it) => it in fields)
      .slice(0, 2)
      .map((it) => fields[it])
      .join(" ");
    const label = name === "run_shell" ? h("span.tool", { title: name }, "$") : h("span.tool", name);
    const bare = given.trim() === "{}" || IN_PARTS.includes(name) ? "" : given;
    const shown = spelled(subject || bare).slice(0, 300);
    const summary = h("summary", icon("chevron"), label, h("code", shown), this.#outcome);
    this.#details = h("details.step", { "data-key": key, open: unfolded.get(key) }, summary, this.#body);
    summary.addEventListener("click", () => unfolded.set(key, !this.#details.open));
    this.element = h("div.call", this.#details, this.#parts.element);

    const whole = Object.keys(fields).length ? Object.entries(fields).map(argument).join("\n") : given;
    const isAllShown = Object.keys(fields).length === 1 && subject && !/\n|.{30}/.test(subject);
    if (whole && name !== "edit_file" && !isAllShown)
      this.#body.append(h("pre.arguments", { tabindex: 0 }, spelled(whole)));
  }

  /** Shown beside it, until its result takes the place. */
  whileRunning(content) {
    if (!IN_PARTS.includes(this.#name)) fill(this.#outcome, content);
  }

  part(event) {
    this.#parts.change(event);
  }

  note(text) {
    this.element.append(h("p.aside", icon("shield"), text));
  }

  leaveOpen() {
    this.#conclude("unrun", "no result");
    this.#parts.clear();
  }

  finish(ok, output, images) {
    const text = plain(output).trimEnd();
    const lines = text.split("\n");
    const unrun = !ok && notRun(text);
    const isDiff = ok && ["edit_file", "write_file"].includes(this.#name) && DIFF_HEADER.test(text);
    // The handoff says the same as a switch's first line. Others matter, such as a file that wasn't merged.
    const hasMoved = ok && this.#name === "switch_core";
    const inParts = IN_PARTS.includes(this.#name);
    let opens = isDiff || !ok || (hasMoved && lines.length > 1);
    this.#parts.clear();

    if (unrun) {
      this.#conclude("unrun", unrun.word);
      this.#body.append(h("p.why", prose(unrun.sentence)));
    } else if (isDiff) {
      const change = diff(text.replace(DIFF_HEADER, ""));
      const marked = (kind) => change.querySelectorAll(kind).length;
      this.#conclude("ok", `+${marked(".added")} −${marked(".removed")}`, icon("check"));
      fill(this.#body, change); // the arguments hold the whole file, which would bury it
    } else {
      if (ok) this.#conclude("ok", lines.length > 1 && count(lines.length, "line"), icon("check"));
      else
        this.#conclude(
          "failed",
          /^\[.*\] completed/m.test(text) && inParts ? "some failed" : "failed",
          icon("cross"),
        );
      if (inParts && this.#parts.showResult(text)) opens = false;
      else this.#body.append(h("pre", { tabindex: 0 }, text || "No output."), ...pictures(images));
    }
    this.#details.open = unfolded.get(this.#key) ?? opens;
    this.#details.classList.toggle("moved", hasMoved && lines.length === 1);
  }

  #conclude(kind, ...content) {
    this.#outcome.className = `outcome ${kind}`;
    fill(this.#outcome, content);
  }
}

function fieldsOf(text) {
  try {
    const value = JSON.parse(text);
    return value?.constructor === Object ? Object.fromEntries(Object.entries(value).map(asText)) : {};
  } catch {
    return {};
  }
}

const asText = ([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)];
const argument = ([name, value]) => `${name}: ${value}`;
