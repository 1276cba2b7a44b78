// The first screen: is anything wrong, and what do I do?

import { offer } from "./actions.js";
import { h } from "./dom.js";
import { advice, age, clock, count, figure } from "./format.js";
import { badge, facts, keyLink, some } from "./parts.js";

export function concerns(app) {
  const [tone, text] = verdict(app);
  const shown = app.overview.concerns;
  const hidden = app.summary.concerns - shown.length;
  return h(
    "section",
    { id: "concerns", "aria-labelledby": "verdict" },
    h("div.verdict", h("h1", { id: "verdict", class: tone, "aria-live": "polite" }, text), vitals(app)),
    some(app, "concerns", shown, 8, (list) =>
      h(
        "div.cards",
        list.map((concern) => card(app, concern)),
      ),
    ),
    hidden > 0 && h("p.more.quiet", `${figure(hidden)} more will show as these are dealt with.`),
  );
}

function verdict(app) {
  const { concerns: total, urgent } = app.summary;
  const { figures, accounts } = app.overview;
  const halted = Boolean(figures?.health.halt);
  if (app.stale) return ["warn", "The state of this account is not known"];
  if (total === 1 && halted) return ["warn", "Halted. Nothing else is wrong"];
  if (total) {
    const needs = `${count(total - halted, "thing")} ${total - halted === 1 ? "needs" : "need"} attention`;
    return [urgent ? "bad" : "warn", halted ? `Halted, and ${needs}` : needs];
  }
  const elsewhere = accounts.some((one) => one.concerns);
  return ["good", elsewhere ? "Nothing is wrong in this account" : "Nothing is wrong"];
}

function vitals(app) {
  if (!app.overview.figures) return null;
  const { health, unknown } = app.overview.figures;
  const headroom = Object.values(health.headroom);
  return facts({
    "Live intents": figure(health.live_intents),
    Unknown: h("span", { class: unknown > 0 && "bad" }, figure(unknown)),
    Queued: figure(health.queued),
    "Rate limit": headroom.length > 0 && `${Math.round(100 * Math.min(...headroom))}% free`,
    Stream: health.stream_connected ? "up" : h("span.warn", "down"),
    Reconciled: health.reconciled_at ? `${age(app.now - health.reconciled_at)} ago` : "not yet",
  });
}

function card(app, concern) {
  const { name, title, text, since, key, symbol } = concern;
  return h(
    "article.card",
    { key: name, class: concern.urgent ? "urgent" : "mild" },
    h(
      "header",
      h("h2", title),
      symbol && badge(concern.restricts ? `${symbol} restricted` : symbol, concern.restricts && "warn"),
      since && h("span.quiet.since", { title: clock(since) }, `for ${age(app.now - since)}`),
    ),
    facts(concern.evidence),
    h("p.quiet", text, concern.restricts && ` Only cancels and exits pass in ${symbol}.`),
    h("p.next", advice(concern.next)),
    h("div.buttons", concern.action && offer(app, concern.action, concern, "primary"), key && keyLink(app, key)),
  );
}
