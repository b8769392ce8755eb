// Building elements. Strings only ever become text nodes; the page's policy forbids parsing HTML at all.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  menu: "M4 7h16M4 12h16M4 17h16",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM20 20l-4-4",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8z",
  more: "M5 11.5v1M12 11.5v1M19 11.5v1",
  arrow: "M5 12h14M13 6l6 6-6 6",
  chevron: "M9 6l6 6-6 6",
  down: "M8 10l4 4 4-4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6L6 18",
  shield: "M12 3l7 3v6c0 4-3 7.5-7 9-4-1.5-7-5-7-9V6zM9 12l2 2 4-4",
  space:
    "M12 3a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM5 16a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM19 16a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM10.8 8l-4.6 8M13.2 8l4.6 8M8 18.5h8",
  terminal: "M4 5h16v14H4zM8 10l2.5 2L8 14M13 14.5h3",
  model: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  memory: "M7 4h10v16l-5-4-5 4z",
  branch: "M7 4v16M7 15c0-5 10-2 10-8M14 9l3-3 3 3",
  theme: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM12 4v16M12 9h7M12 13h8M12 17h6",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  trash: "M5 7h14M10 4h4M7 7l1 13h8l1-13",
};

function build(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), attempt(value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, parts);
}

/** `h("p.note", {title: "…"}, "text", child)`. Children that are false or null are left out. */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElement(tag), classes, parts);
}

export function svg(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElementNS(SVG, tag), classes, parts);
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

/** Like `fill`, but what looks the same stays in place, with its focus, selection and scroll position. */
export function update(element, ...children) {
  const old = [...element.childNodes];
  const wanted = present(children).map((child, at) => {
    const node = child instanceof Node ? child : new Text(child);
    return !node.parentNode && old[at]?.isEqualNode(node) ? old[at] : node;
  });
  arrange(element, wanted);
}

/** Make `nodes` the children, moving none that is in its place already. */
export function arrange(element, nodes) {
  const kept = new Set(nodes);
  for (const child of [...element.childNodes]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
}

export const icon = (name) =>
  svg(
    `svg.icon.icon-${name}`,
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );

export const iconButton = (name, label, onclick) =>
  h("button.plain.square", { type: "button", "aria-label": label, title: label, onclick }, icon(name));

export function toast(message, kind = "note") {
  const element = h(`p.toast.${kind}`, { onclick: () => element.remove() }, prose(message));
  fill(document.getElementById("toasts"), element);
  setTimeout(() => element.remove(), 4000 + 40 * message.length);
}

/** An action of the user's: its failure is shown. */
export const attempt =
  (action) =>
  async (...args) => {
    try {
      await action(...args);
    } catch (error) {
      if (!error.code) throw error;
      toast(error.message, "failure");
    }
  };

/** The node's messages mark commands with backticks. */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

/** Resolves to the value of the button that was chosen, or to "" if it was dismissed. */
export function dialog(title, body, ...buttons) {
  const close = iconButton("cross", "Close", () => element.close());
  const form = h("form", { method: "dialog" }, h("header", h("h2", title), close), body);
  const element = h("dialog", { "aria-label": title }, form);
  if (buttons.length) form.append(h("footer.actions", buttons));
  element.addEventListener("click", (event) => event.target === element && element.close());
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) =>
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue);
    }),
  );
}

export const confirmed = (title, text, verb) =>
  dialog(title, h("p", text), h("button.danger", { value: "yes" }, verb));

export function select(label, options, chosen) {
  const choices = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label }, choices);
}

export function copyButton(text) {
  // Browsers offer the clipboard only over TLS or on loopback.
  if (!navigator.clipboard) return null;
  return iconButton("copy", "Copy", async () => {
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  });
}

/** Keeps a box scrolled to its end as its content grows, until the user scrolls away. Returns a switch. */
export function stickToEnd(box, content) {
  let stuck = true;
  let top = 0;
  box.addEventListener("scroll", () => {
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    if (atEnd || box.scrollTop < top) stuck = atEnd;
    top = box.scrollTop;
  });
  const settle = () => stuck && (box.scrollTop = box.scrollHeight);
  const observer = new ResizeObserver(settle);
  observer.observe(box);
  observer.observe(content);
  return (wanted) => {
    stuck = wanted;
    settle();
  };
}
