// When to read again. The event stream is only a nudge: however much happens, there is one reading at a time.

import { send, under } from "./api.js";

const SOONEST = 1000;
const LATEST = 4000;
const MOST_BYTES = 32768;
const BUSY = 100;

/** Calls `read`, which gives the last sequence number it saw, until the returned function is called. */
export function watch(account, read) {
  let stopped = false;
  let stream = null;
  let received = 0;
  let nudge = () => {};

  async function listen(after) {
    const mine = (stream = new AbortController());
    try {
      const reply = await send(under(account, "events"), { fields: { after }, signal: mine.signal });
      const reader = reply.body.getReader();
      // A burst is not read to its end: the next reading covers it, and the stream is opened again from there.
      while (reply.ok && received < MOST_BYTES) {
        const { done, value } = await reader.read();
        if (done) break;
        received += value.length;
        if (value.length > ":\n\n".length) nudge();
      }
    } catch {
      // The reading that follows finds out why.
    }
    mine.abort();
    if (stream === mine) stream = null;
    nudge();
  }

  const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));

  async function run() {
    let last;
    while (!stopped) {
      const nudged = new Promise((resolve) => (nudge = resolve));
      const began = performance.now();
      const seq = await read();
      received = 0;
      // After so many events more are sure to follow, and the daemon need not send them to say so.
      const busy = seq - last > BUSY;
      last = seq;
      if (seq === undefined || busy) nudge();
      // A browser allows six connections to a host, so tabs that nobody sees hold none open.
      if (seq === undefined || busy || document.hidden) stream?.abort();
      else if (!stream && !stopped) listen(seq);
      const rest = Math.max(SOONEST, Math.min(2 * (performance.now() - began), LATEST));
      await Promise.all([sleep(rest), Promise.race([nudged, sleep(LATEST)])]);
    }
  }

  const shown = () => nudge();
  document.addEventListener("visibilitychange", shown);
  run();
  return () => {
    stopped = true;
    stream?.abort();
    document.removeEventListener("visibilitychange", shown);
  };
}
