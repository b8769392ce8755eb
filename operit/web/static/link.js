// The node's calls and watches over one WebSocket, which is redialled for as long as the page is open.

const PROBE_MS = 4000;
const MAX_REDIAL_MS = 5000;

/** Fires "up", "down", and "locked" when the token no longer works. */
export const link = new EventTarget();

const waiting = new Map();
let socket = null;
let lastId = 0;
let heardAt = 0;
let redial = { timer: 0, delay: 250 };

const failure = (code, message) => Object.assign(new Error(message), { code });
const offline = () =>
  failure("OFFLINE", "The connection to the node was lost. Check whether it took effect.");

export const call = (method, params) => watch(method, params);

/** Gives each item to `onItem`, and resolves at the end, or as soon as `signal` aborts. */
export function watch(method, params, onItem, signal) {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) return resolve();
    if (socket?.readyState !== WebSocket.OPEN) return reject(failure("OFFLINE", "The node isn't connected."));
    const id = ++lastId;
    const leave = () => {
      socket.send(JSON.stringify({ id }));
      end(resolve)();
    };
    const end = (settle) => (value) => {
      waiting.delete(id);
      signal?.removeEventListener("abort", leave);
      settle(value);
    };
    waiting.set(id, { onItem, resolve: end(resolve), reject: end(reject) });
    signal?.addEventListener("abort", leave);
    socket.send(JSON.stringify({ id, method, params }));
  });
}

/** A list that comes in pages: all of it, or at least `enough`. */
export async function gather(method, params, enough = Infinity) {
  const leave = new AbortController();
  let items = [];
  await watch(
    method,
    params,
    (page) => (items = items.concat(page)).length > enough && leave.abort(),
    leave.signal,
  );
  return items;
}

export function dial() {
  clearTimeout(redial.timer);
  const url = new URL("link", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.onopen = () => {
    redial.delay = 250;
    link.dispatchEvent(new Event("up"));
  };
  socket.onmessage = ({ data }) => {
    heardAt = performance.now();
    const reply = JSON.parse(data);
    const request = waiting.get(reply.id);
    if ("item" in reply) request?.onItem(reply.item);
    else if (reply.error) request?.reject(failure(reply.error.code, reply.error.message));
    else request?.resolve(reply.result);
  };
  socket.onclose = hangUp;
}

async function hangUp() {
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  socket = null;
  for (const request of [...waiting.values()]) request.reject(offline());
  link.dispatchEvent(new Event("down"));
  redial = { timer: setTimeout(dial, redial.delay), delay: Math.min(2 * redial.delay, MAX_REDIAL_MS) };
  // A refused WebSocket doesn't say why, but a plain request does.
  const response = await fetch("./", { method: "HEAD", cache: "no-store" }).catch(() => null);
  if (response?.status === 401) {
    clearTimeout(redial.timer);
    link.dispatchEvent(new Event("locked"));
  }
}

// A phone that slept, or changed networks, holds a socket that looks open and is dead.
function probe() {
  if (document.hidden) return;
  if (!socket) return dial();
  const [probed, askedAt] = [socket, performance.now()];
  call("node.status").catch(() => {});
  setTimeout(() => socket === probed && heardAt < askedAt && hangUp(), PROBE_MS);
}

document.addEventListener("visibilitychange", probe);
addEventListener("online", probe);
setInterval(() => socket && probe(), 30_000);
