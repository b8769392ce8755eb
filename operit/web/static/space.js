// The Space: its map, its members, invitations, and requests to join.

import { copyButton, dialog, h, icon, select, toast } from "./dom.js";
import { live, sheet } from "./frame.js";
import { call } from "./link.js";
import { drawMap } from "./map.js";
import { deviceTag, nameOf, state } from "./state.js";
import { count, titleOf, when } from "./text.js";

export function spaceView(signal) {
  const [requests, picture, members] = [h("div.stack"), h("div.picture"), h("ul.rows")];
  const narrow = matchMedia("(max-width: 560px)");
  narrow.addEventListener(
    "change",
    live(picture, () => drawMap(narrow.matches), signal),
    { signal },
  );
  live(members, () => state.devices.map(member), signal);
  live(requests, () => state.requests.map(request), signal);
  const legend = h(
    "figcaption",
    h("span.key.direct", "Direct link"),
    h("span.key.announced", "Announced by others"),
    h("span.key.busy", "Running a turn"),
  );
  const invitation = h("button.primary", { onclick: invite }, icon("plus"), "Invite a device");
  return sheet(
    "Space",
    invitation,
    requests,
    h("figure.card", picture, legend),
    h("h2.label", "Devices"),
    members,
  );
}

function member(device) {
  const turns = state.running.filter((turn) => turn.node_id === device.node_id);
  const facts = [device.platform, device.version, !device.storage && "stores nothing"]
    .filter(Boolean)
    .join(" · ");
  return h(
    "li",
    h(
      "div.grow",
      h("div.line", deviceTag(device.node_id), h("span.pill", device.role)),
      h("small", facts),
      turns.map((turn) => h("a.running", { href: `#/chat/${turn.chat_id}` }, h("span.pulse"), titleOf(turn))),
    ),
    h(device.reachable ? "span.state.completed" : "span.state", way(device)),
  );
}

function way({ disconnected, reachable, hops, relay_path }) {
  if (disconnected) return "Disconnected";
  if (!reachable) return "Unreachable";
  return relay_path ? `Through ${relay_path.map(nameOf).join(", ")}` : hops ? "Direct" : "This device";
}

function request({ node_id: node, name, brings, gateway }) {
  const company = brings.length
    ? ` It brings ${count(brings.length, "other device")}: ${brings.map((it) => it.name).join(", ")}.`
    : "";
  async function approve() {
    const role = await chooseRole(
      `Let ${name} in`,
      `A role that stores data gets every chat.${company}`,
      "Approve",
    );
    if (role)
      toast(`Admitted ${(await call("space.approve", { node, role })).map((it) => it.name).join(", ")}.`);
  }
  return h(
    "section.approval",
    { "aria-label": "Request to join" },
    h("header", icon("space"), h("b", name), "asks to join this Space"),
    h("p", `It is paired with ${gateway.name}, and its id is `, h("code", node), `.${company}`),
    h(
      "div.actions",
      h("button", { onclick: () => call("space.reject", { node }) }, "Reject"),
      h("button.primary", { onclick: approve }, "Approve…"),
    ),
  );
}

async function chooseRole(title, text, verb, ...more) {
  const roles = (await call("space.roles")).map(({ name, capabilities }) => [
    name,
    `${name}: ${abilities(capabilities)}`,
  ]);
  const role = select("Role", [...roles, ...more], "user");
  return (
    (await dialog(
      title,
      [h("p", text), h("label", "Role", role)],
      h("button.primary", { value: "yes" }, verb),
    )) && role.value
  );
}

const ABILITIES = {
  "*": "everything",
  "storage.provide": "stores",
  "runtime.execute": "runs turns",
  "network.relay": "relays",
  "space.manage": "manages",
};
const abilities = (capabilities) => capabilities.map((it) => ABILITIES[it] ?? it).join(", ");

async function invite() {
  const LATER = " "; // no role can have this name
  const text = "The device that uses the code joins this Space. A role that stores data gets every chat.";
  const role = await chooseRole("Invite a device", text, "Make a code", [
    LATER,
    "Only pair: an admin decides later",
  ]);
  if (!role) return;
  const { code, addresses, expires_at } = await call("pair.invite", {
    intent: { admit_as: role === LATER ? null : role },
  });
  const [address = "ADDRESS", ...others] = addresses;
  const command = `operit pair connect ${address.includes("[") ? `"${address}"` : address} ${code} --join`;
  await dialog("On the other device, run", [
    h("div.code", h("pre.wrapped", command), copyButton(command)),
    h(
      "p",
      `The code works once, until ${when(expires_at)}.`,
      others.length > 0 && ` Other addresses: ${others.join(", ")}.`,
    ),
  ]);
}
