// Start-up, and which view an address shows.

import { approvalsView } from "./approvals.js";
import { chatView } from "./chat.js";
import { fill, prose } from "./dom.js";
import { showSidebar } from "./frame.js";
import { homeView } from "./home.js";
import { memoryView, modelsView } from "./library.js";
import { dial, link } from "./link.js";
import { drawSidebar } from "./sidebar.js";
import { spaceView } from "./space.js";
import { keepFresh } from "./state.js";
import { tasksView } from "./tasks.js";

const VIEWS = new Map(
  Object.entries({
    chat: chatView,
    approvals: approvalsView,
    space: spaceView,
    tasks: tasksView,
    models: modelsView,
    memory: memoryView,
  }),
);

let view = null; // aborted when the view is left, which ends all that it watches

function route() {
  const [name, ...args] = location.hash.split("/").slice(1);
  view?.abort();
  view = new AbortController();
  fill(document.getElementById("view"), (VIEWS.get(name) ?? homeView)(view.signal, ...args));
}

function onKey(event) {
  const typing = event.target.closest("input, textarea, select, dialog");
  const chord = event.ctrlKey || event.metaKey;
  if (event.key === "Escape") showSidebar(false);
  else if (chord ? event.key === "k" : event.key === "/" && !typing) {
    event.preventDefault();
    showSidebar(matchMedia("(max-width: 800px)").matches);
    document.getElementById("search").focus();
  } else if (chord && event.shiftKey && event.key.toLowerCase() === "o") {
    event.preventDefault();
    location.hash = "#/";
  }
}

const say = (text) => fill(document.getElementById("connection"), prose(text));
link.addEventListener("up", () => say(""));
link.addEventListener("down", () => say("Reconnecting… Turns go on meanwhile."));
link.addEventListener("locked", () => {
  for (const id of ["sidebar", "view"]) fill(document.getElementById(id));
  say("This link no longer works. Run `operit web` for the new one.");
});

const starting = new AbortController();
keepFresh(async () => {
  starting.abort();
  drawSidebar();
  route();
  addEventListener("hashchange", route);
  addEventListener("keydown", onKey);
  document.getElementById("scrim").addEventListener("click", () => showSidebar(false));
  matchMedia("(max-width: 800px)").addEventListener("change", () => showSidebar(false));
}, starting.signal);
dial();
