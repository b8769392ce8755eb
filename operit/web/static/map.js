// The Space as a picture: this device on the left, and the others in columns by their distance from it.

import { svg } from "./dom.js";
import { colourOf, state } from "./state.js";
import { count } from "./text.js";

const RADIUS = 24;
const LABEL_CHARACTERS = 16;

/** With `upright`, distance runs down the page instead. */
export function drawMap(upright) {
  const farthest = Math.max(...state.devices.map((device) => device.hops ?? 0));
  const ranks = Array.from({ length: farthest + 2 }, () => []);
  for (const device of state.devices) ranks[device.hops ?? farthest + 1].push(device);
  if (!ranks.at(-1).length) ranks.pop();

  const [along, across] = upright ? [140, 120] : [210, 116];
  const breadth = Math.max(...ranks.map((rank) => rank.length));
  const places = new Map();
  ranks.forEach((rank, distance) =>
    rank.forEach((device, at) => {
      const point = [(distance + 0.5) * along, (at + (breadth - rank.length + 1) / 2) * across];
      places.set(device.node_id, upright ? point.reverse() : point);
    }),
  );
  const size = [ranks.length * along, breadth * across];
  const [width, height] = upright ? size.reverse() : size;
  const label = `${count(state.devices.length, "device")} and ${count(state.links.length, "link")}`;
  return svg(
    "svg.map",
    { viewBox: `0 12 ${width} ${height + 12}`, width, role: "img", "aria-label": label },
    state.links
      .filter(({ a, b }) => places.has(a) && places.has(b))
      .map((link) => line(link, places, upright)),
    state.devices.map((device) => dot(device, places.get(device.node_id))),
  );
}

function line({ a, b, state: kind }, places, upright) {
  const [[x1, top], [x2, y2]] = [places.get(a), places.get(b)].sort((one, other) => one[1] - other[1]);
  const y1 = upright && top < y2 ? top + RADIUS + 50 : top; // from below the label, not through it
  // A link within a rank bows out, or it would run through the devices between its ends.
  const bow = upright
    ? [0, y1 === y2 ? -Math.abs(x2 - x1) / 3 : 0]
    : [x1 === x2 ? 60 + Math.abs(y2 - y1) / 3 : 0, 0];
  return svg(`path.link.${kind === "connected" ? "direct" : "announced"}`, {
    d: `M${x1} ${y1}Q${(x1 + x2) / 2 + bow[0]} ${(y1 + y2) / 2 + bow[1]} ${x2} ${y2}`,
  });
}

function dot(device, [x, y]) {
  const turns = state.running.filter((turn) => turn.node_id === device.node_id).length;
  const letters = [...device.name];
  const name =
    letters.length > LABEL_CHARACTERS ? `${letters.slice(0, LABEL_CHARACTERS - 1).join("")}…` : device.name;
  const note = !device.reachable
    ? "unreachable"
    : turns
      ? `running ${count(turns, "turn")}`
      : device.hops
        ? device.role
        : "this device";
  return svg(
    `g.node.${device.reachable ? colourOf(device.node_id) : "colour-none"}`,
    { transform: `translate(${x} ${y})` },
    turns > 0 && device.reachable && svg("circle.busy", { r: RADIUS + 6 }),
    svg(device.hops === 0 ? "circle.own" : "circle.other", { r: RADIUS }),
    svg("text.initial", { y: 6 }, letters[0]?.toUpperCase()),
    svg("text.name", { y: RADIUS + 23 }, name),
    svg("text.note", { y: RADIUS + 39 }, note),
  );
}
