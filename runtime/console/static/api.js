// The token lives in this tab's sessionStorage and travels only in a header.

const STORED = "tradeonce.token";
const READ_TIMEOUT = 6000;
const ACT_TIMEOUT = 75000;

export const token = {
  get: () => sessionStorage.getItem(STORED),
  set: (value) => sessionStorage.setItem(STORED, value),
  forget: () => sessionStorage.removeItem(STORED),
};

/** `status` is 0 when no answer of the daemon's came, so a change may or may not have been made. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const under = (account, path) => `v1/accounts/${encodeURIComponent(account)}/${path}`;

export function send(path, { method = "GET", fields = {}, signal }) {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  const inQuery = method === "GET" || method === "DELETE";
  const secret = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  return fetch(inQuery && given.length ? `${path}?${new URLSearchParams(given)}` : path, {
    method,
    headers: { authorization: `Bearer ${secret}`, ...(inQuery ? {} : { "content-type": "application/json" }) },
    body: inQuery ? undefined : JSON.stringify(Object.fromEntries(given)),
    credentials: "omit",
    redirect: "error",
    cache: "no-store",
    signal,
  });
}

export async function call(path, fields = {}, method = "GET") {
  let reply, body;
  try {
    const signal = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT : ACT_TIMEOUT);
    reply = await send(path, { method, fields, signal });
    body = reply.status === 204 ? null : await reply.json();
  } catch {
    throw new Failure(0, "The daemon did not answer.");
  }
  if (reply.ok) return body;
  if (!body?.detail) throw new Failure(0, `Something before the daemon answered ${reply.status}.`);
  throw new Failure(reply.status, body.detail);
}
