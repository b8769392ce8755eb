// Theme and zoom: all that the browser stores, under a key of this identity's own.

import { h, iconButton, toast } from "./dom.js";

const THEMES = ["system", "light", "dark"];
const [MIN_ZOOM, MAX_ZOOM] = [70, 160];

export function displayControls(nodeId) {
  const key = `operit.display.1.${nodeId}`;
  const level = h("output", { "aria-label": "Zoom" });
  let [theme, zoom] = ["system", 100];

  function apply(newTheme, newZoom) {
    theme = THEMES.includes(newTheme) ? newTheme : "system";
    zoom = Math.min(MAX_ZOOM, Math.max(MIN_ZOOM, Number(newZoom) || 100));
    document.documentElement.dataset.theme = theme;
    document.documentElement.style.fontSize = level.value = `${zoom}%`;
  }

  function change(newTheme, newZoom) {
    apply(newTheme, newZoom);
    localStorage.setItem(key, `${theme} ${zoom}`);
  }

  function nextTheme() {
    change(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length], zoom);
    toast(`Theme: ${theme}`);
  }

  apply(...(localStorage.getItem(key) ?? "").split(" "));
  return h(
    "div.display",
    iconButton("theme", "Change theme", nextTheme),
    iconButton("minus", "Zoom out", () => change(theme, zoom - 10)),
    level,
    iconButton("plus", "Zoom in", () => change(theme, zoom + 10)),
  );
}
