// The commands that a device has run, and their logs.

import { fill, h, prose, stickToEnd, update } from "./dom.js";
import { empty, live, sheet, topBar } from "./frame.js";
import { call, link, watch } from "./link.js";
import { deviceTag, state } from "./state.js";
import { plain, spelled, when } from "./text.js";

const POLL_MS = 3000; // tasks don't sync, so no tick says that one has ended
const MAX_LOG_CHARACTERS = 400_000;

const isOver = (task) => task.state !== "running" && task.state !== "pending";
const standing = (task) =>
  h(`span.state.${task.state}`, task.exit_code ? `${task.state} (${task.exit_code})` : task.state);

export function tasksView(signal, chosen, task) {
  const node = chosen ?? state.status.node_id;
  if (task) return logView(signal, node, task);
  const [tabs, list] = [h("nav.tabs", { "aria-label": "Devices" }), h("div")];
  const tab = ({ node_id }) =>
    h("a", { href: `#/tasks/${node_id}`, "aria-current": node_id === node && "page" }, deviceTag(node_id));
  const row = (it) =>
    h(
      "li",
      h(
        "a.grow",
        { href: `#/tasks/${node}/${it.task_id}` },
        h("code", spelled(it.command).slice(0, 300)),
        h("small", when(it.created_at)),
      ),
      standing(it),
    );
  async function rows() {
    const tasks = (await call("task.list", { node })).reverse();
    return tasks.length
      ? h("ul.rows", tasks.map(row))
      : empty("No tasks", "Each command that the agent runs on this device is listed here, with its log.");
  }
  live(tabs, () => state.devices.filter((device) => device.storage).map(tab), signal);
  const timer = setInterval(live(list, rows, signal), POLL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  return sheet("Tasks", null, tabs, list);
}

function logView(signal, node, task_id) {
  const [tools, about, log] = [h("div.tools"), h("div.about"), h("pre.log")];
  const column = h("div.column", about, log);
  const scroll = h("div.scroll", { tabindex: 0, "aria-label": "Log" }, column);
  stickToEnd(scroll, column);
  let length = 0;

  async function retry() {
    location.hash = `#/tasks/${node}/${(await call("task.retry", { node, task_id })).task_id}`;
  }

  function hear({ payload: { text, task } }) {
    if (text) length += log.appendChild(new Text(plain(text))).length;
    while (length > MAX_LOG_CHARACTERS) {
      length -= log.removeChild(log.firstChild).length;
      log.classList.add("cut");
    }
    if (!task) return;
    update(
      about,
      h("pre.command", spelled(task.command)),
      h("p.line", deviceTag(node), h("a", { href: `#/chat/${task.chat_id}` }, "Its chat"), task.reason),
    );
    update(
      tools,
      standing(task),
      !isOver(task) && h("button.risky", { onclick: () => call("task.cancel", { node, task_id }) }, "Cancel"),
      task.state === "failed" && h("button", { onclick: retry }, "Retry"),
    );
  }

  function follow() {
    length = 0;
    watch("task.follow", { node, task_id }, hear, signal).catch((error) => {
      if (error.code !== "OFFLINE") about.append(h("p.notice", prose(error.message)));
    });
    fill(log);
  }

  link.addEventListener("up", follow, { signal });
  follow();
  return [
    topBar(h("h1", h("a.crumb", { href: `#/tasks/${node}` }, "Tasks"), task_id.slice(0, 8)), tools),
    scroll,
  ];
}
