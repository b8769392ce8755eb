// What every view needs to know of the Space, kept fresh by the node's own ticks.

import { h } from "./dom.js";
import { call, link, watch } from "./link.js";

const RETRY_MS = 3000;
const COLOURS = 6;

export const state = { status: null, devices: [], links: [], requests: [], running: [], approvals: [] };
const changes = new EventTarget();

/** `work`, never twice at once: asked again meanwhile, it runs once more afterwards. */
export function serially(work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work().catch((error) => {
          if (!error.code) throw error; // otherwise the node is going, and this runs again once it is back
        });
      }
    } finally {
      busy = false;
    }
  };
}

/** Run `refresh` now and after each change, until `signal` aborts. Returns a way to run it sooner. */
export function keepFresh(refresh, signal) {
  const run = serially(async () => signal?.aborted || refresh());
  changes.addEventListener("change", run, { signal });
  if (state.status) run();
  return run;
}

const reload = serially(async () => {
  const [status, topology, requests] = await Promise.all(
    ["node.status", "space.nodes", "space.requests"].map((method) => call(method)),
  );
  Object.assign(state, { status, devices: topology.nodes, links: topology.links, requests });
  changes.dispatchEvent(new Event("change"));
});

async function follow() {
  try {
    await watch("activity.watch", {}, ({ running, approvals }) => {
      Object.assign(state, { running, approvals });
      reload();
    });
  } catch (error) {
    if (error.code === "OFFLINE") return;
    // A device that stores nothing has no ticks while it is alone, and still has a Space to show.
    Object.assign(state, { running: [], approvals: [] });
    reload();
  }
  retry = setTimeout(follow, RETRY_MS);
}

let retry = 0;
link.addEventListener("up", () => {
  clearTimeout(retry);
  follow();
});

export const deviceOf = (id) => state.devices.find((device) => device.node_id === id);

export const nameOf = (id) => deviceOf(id)?.name ?? (id ? id.slice(0, 8) : "assistant");

/** By order of admission, so a device has the same colour on every other. */
export function colourOf(id) {
  const at = state.devices.findIndex((device) => device.node_id === id);
  return at < 0 ? "colour-none" : `colour-${at % COLOURS}`;
}

export const deviceTag = (id) => h(`span.device.${colourOf(id)}`, h("bdi", nameOf(id)));
