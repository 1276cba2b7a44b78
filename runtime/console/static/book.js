// Positions, ours beside the broker's, and exposure against limits.

import { h } from "./dom.js";
import { NONE, age, figure, rounded, words } from "./format.js";
import { badge, facts, panel, some, table } from "./parts.js";

const unlessZero = (value, show = figure) => (Number(value) ? show(value) : h("span.quiet", NONE));
const differs = ({ quantity, broker_quantity: theirs }) => theirs !== null && figure(theirs) !== figure(quantity);

// The broker's figure is as of the last read, so a difference alone is no break.
function broker({ holding, restriction }) {
  const kind = differs(holding) && (restriction ? "bad" : "quiet");
  const title = kind === "quiet" && "Ours has moved since the broker was last read";
  return h(
    "span",
    { class: kind, title },
    kind === "bad" && "≠ ",
    figure(holding.broker_quantity),
    kind === "quiet" && h("span.mark", "*"),
  );
}

const COLUMNS = [
  ["Symbol", "", (one) => [h("strong", one.symbol), " ", one.restriction && badge("restricted", "warn")]],
  ["Ours", "number", (one) => figure(one.holding.quantity)],
  ["Broker's", "number", broker],
  ["Buying", "number", (one) => unlessZero(one.holding.buying)],
  ["Selling", "number", (one) => unlessZero(one.holding.selling)],
  ["External", "number wide", (one) => unlessZero(one.holding.external)],
  ["Cost", "number wide", (one) => rounded(one.holding.average_price)],
  ["Realised", "number wide", (one) => unlessZero(one.holding.realised_today, rounded)],
];

export function positions(app) {
  const { positions: held, balances, health } = app.overview.figures;
  const read = health.reconciled_at ? `broker read ${age(app.now - health.reconciled_at)} ago` : "broker not read yet";
  const view = (rows) => table(COLUMNS, rows, (one) => ({ key: one.symbol, title: one.restriction }));
  const lagging = held.some((one) => differs(one.holding) && !one.restriction);
  return panel(
    "positions",
    "Positions",
    h("span.quiet", read, lagging && " · * traded since"),
    held.length ? some(app, "positions", held, 12, view) : h("p.empty", "Nothing is held or on order."),
    facts(Object.fromEntries(Object.entries(balances).map(([name, sum]) => [words(name), rounded(sum)]))),
  );
}

export function exposure(app) {
  const { usages } = app.overview.figures;
  const legend = ["held", "working", "unknown"].map((kind) => h("span.swatch", { class: kind }, kind));
  const view = (rows) => h("ul.meters", rows.map(meter));
  return panel(
    "exposure",
    "Worst case against limits",
    h("span.legend", legend),
    usages.length ? some(app, "usages", usages, 10, view) : h("p.empty", "Nothing is at risk."),
  );
}

function meter({ name, strategy, limit, used, working, unknown }) {
  const scale = Math.max(Number(limit), Number(used)) || 1;
  const percent = (amount) => `${Math.max((100 * amount) / scale, 0)}%`;
  const part = (kind, from, to) =>
    h("rect", { class: kind, x: percent(from), width: percent(to - from), height: "100%" });
  // The smallest unknown order must still show.
  const doubt = Number(unknown) && Math.max(unknown, scale / 100);
  const near = limit !== null && Number(used) > 0 && Number(used) >= 0.9 * limit;
  const short = (value) => figure(Math.abs(value) >= 1000 ? Math.round(value) : value);
  return h(
    "li",
    { key: JSON.stringify([name, strategy]) },
    h("span", name, strategy && h("span.quiet", ` · ${strategy}`)),
    h(
      "svg",
      { "aria-hidden": "true", class: limit === null && "unlimited" },
      part("held", 0, used - working),
      part("working", used - working, used - unknown),
      part("unknown", Math.max(used - doubt, 0), Math.max(used, doubt)),
    ),
    h(
      "span.number",
      h("span", { class: near && "bad" }, used === null ? "no price" : short(used)),
      h("span.quiet", limit === null ? ", no limit" : ` / ${figure(limit)}`),
      doubt > 0 && h("small.bad", `${short(unknown)} unknown`),
    ),
  );
}
