// What views are made of.

import { h, iconButton, prose, update } from "./dom.js";
import { keepFresh } from "./state.js";

export function showSidebar(shown) {
  document.body.classList.toggle("drawer-open", shown);
  document.getElementById("stage").inert = shown;
  if (shown) document.querySelector("#sidebar a").focus();
}

export function topBar(...parts) {
  const menu = iconButton("menu", "Menu", () => showSidebar(true));
  menu.classList.add("menu");
  return h("header.top", menu, parts);
}

export const sheet = (title, actions, ...content) => [
  topBar(h("h1", title), actions),
  h("div.scroll", h("div.column", content)),
];

export const empty = (title, text) => h("div.empty", h("h2", title), h("p", prose(text)));

/** Keep `element` filled with what `draw` returns, or with why it can't. */
export function live(element, draw, signal) {
  return keepFresh(async () => {
    try {
      update(element, await draw());
    } catch (error) {
      if (!error.code || error.code === "OFFLINE") throw error;
      update(element, h("p.notice", prose(error.message)));
    }
  }, signal);
}
