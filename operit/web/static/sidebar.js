// The list of chats, and the way to the other views.

import { displayControls } from "./display.js";
import { fill, h, icon } from "./dom.js";
import { live, showSidebar } from "./frame.js";
import { gather } from "./link.js";
import { deviceOf, deviceTag, nameOf, state } from "./state.js";
import { titleOf, when } from "./text.js";

const CHATS_AT_ONCE = 100;
const TYPING_MS = 150;

const link = (spec, href, ...parts) =>
  h(spec, { href, "aria-current": location.hash.startsWith(href) && "page" }, parts);

export function drawSidebar() {
  const [brand, chats, sections] = [
    h("div.brand"),
    h("nav.chats", { "aria-label": "Chats" }),
    h("nav.sections", { "aria-label": "Sections" }),
  ];
  let [limit, typing] = [CHATS_AT_ONCE, 0];
  const search = h("input", {
    id: "search",
    type: "search",
    placeholder: "Search chats",
    "aria-label": "Search chats",
  });

  async function rows() {
    const text = search.value.trim();
    const found = await gather(text ? "chat.search" : "chat.list", { text }, limit);
    const more = () => refreshChats((limit += CHATS_AT_ONCE));
    if (!found.length) return h("p.hint", text ? "No chat matches." : "No chats yet.");
    return [
      found.slice(0, limit).map(chatRow),
      found.length > limit && h("button.plain", { onclick: more }, "Show more"),
    ];
  }

  const refreshChats = live(chats, rows);
  addEventListener("hashchange", refreshChats);
  addEventListener("hashchange", live(sections, sectionRows));
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(refreshChats, TYPING_MS);
  });
  live(brand, () => [
    h("img", { src: "icon.svg", alt: "" }),
    h("div", h("b", state.status.space.name), h("small", `Operit on ${nameOf(state.status.node_id)}`)),
  ]);

  const sidebar = document.getElementById("sidebar");
  const start = h(
    "a.button.square",
    { href: "#/", "aria-label": "New chat", title: "New chat" },
    icon("plus"),
  );
  fill(
    sidebar,
    h("header", brand, start),
    h("label.search", icon("search"), search),
    chats,
    sections,
    displayControls(state.status.node_id),
  );
  sidebar.addEventListener("click", (event) => event.target.closest("a") && showSidebar(false));
  sidebar.addEventListener("keydown", moveFocus);
}

function chatRow(chat) {
  const isOurs = (it) => it.chat_id === chat.chat_id;
  const mark = state.approvals.some(isOurs)
    ? h("span.pill.warm", "needs you")
    : state.running.some(isOurs) && deviceOf(chat.node_id)?.reachable
      ? h("span.pulse", { role: "img", "aria-label": "Running" })
      : when(chat.updated_at);
  return link(
    "a",
    `#/chat/${chat.chat_id}`,
    h("span.title", titleOf(chat)),
    chat.excerpt && h("small.excerpt", chat.excerpt),
    h("small.line", chat.node_id && deviceTag(chat.node_id), h("span.grow", chat.project), mark),
  );
}

function sectionRows() {
  const waiting = state.approvals.length + state.requests.length;
  document.title = waiting ? `(${waiting}) Operit` : "Operit";
  document.body.classList.toggle("needs-you", waiting > 0);
  const badge = (items) => items.length > 0 && h("span.pill.warm", items.length);
  const reachable = state.devices.filter((device) => device.reachable).length;
  return [
    link("a", "#/approvals", icon("shield"), h("span.grow", "Approvals"), badge(state.approvals)),
    link(
      "a",
      "#/space",
      icon("space"),
      h("span.grow", "Space"),
      badge(state.requests) || h("small", `${reachable} of ${state.devices.length}`),
    ),
    link("a", "#/tasks", icon("terminal"), "Tasks"),
    link("a", "#/models", icon("model"), "Models"),
    link("a", "#/memory", icon("memory"), "Memory"),
  ];
}

function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [...event.currentTarget.querySelectorAll("input, nav a")];
  if (!step || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
}
