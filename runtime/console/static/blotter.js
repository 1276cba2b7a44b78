// Our intents and other people's orders, a page at a time.

import { h } from "./dom.js";
import { NONE, clock, figure, price, rounded } from "./format.js";
import { badge, button, choices, keyLink, panel, stateBadge, table } from "./parts.js";

const VIEWS = [
  ["all", "All"],
  ["live", "Live"],
  ["unknown", "Unknown"],
  ["failed", "Failed"],
  ["external", "External"],
];
const TYPING = 200;
let typed;

const isExternal = (row) => row.number === null;

function order(row) {
  if (row.form === "basket" || row.form === "flatten") return [badge(row.form), ` ${figure(row.quantity)} legs`];
  return [row.form && [badge(row.form), " "], `${row.side} ${figure(row.quantity)} `, h("strong", row.symbol)];
}

function terms({ limit_price: limit, stop_price: stop, trailing, form }) {
  const parts = [limit && price(limit), stop && `stop ${price(stop)}`, trailing && "trailing stop"].filter(Boolean);
  return parts.join(", ") || h("span.quiet", form ? NONE : "market");
}

/** On a phone, in place of three columns. */
function brief({ limit_price: limit, filled, state }) {
  return [limit && ` at ${price(limit)}`, Number(filled) > 0 && state !== "filled" && `, ${figure(filled)} filled`];
}

export function rows(app, list) {
  const name = (row) =>
    isExternal(row)
      ? [badge("external", "outside"), " ", h("code.id", { title: row.name }, row.name)]
      : keyLink(app, row.name);
  const columns = [
    ["Time", "time quiet", (row) => clock(row.at)],
    ["Key", "who clip", (row) => [row.parent !== null && h("span.quiet", "↳ "), name(row)]],
    ["Order", "what clip", (row) => [order(row), h("span.narrow.quiet", brief(row))]],
    ["Price", "number wide", terms],
    ["Filled", "number wide", (row) => figure(row.filled)],
    ["Average", "number wide", (row) => rounded(row.average_price)],
    ["State", "how", stateBadge],
    ["Strategy", "wide roomy clip quiet", (row) => row.strategy],
    ["Reason", "wide roomy clip why quiet", (row) => h("span", { title: row.reason }, row.reason)],
  ];
  const about = (row) => ({ key: `${row.number} ${row.name}`, class: isExternal(row) && "external" });
  return h("div.orders", table(columns, list, about));
}

export function blotter(app) {
  const oninput = ({ target }) => {
    clearTimeout(typed);
    typed = setTimeout(() => target.isConnected && app.list({ search: target.value }), TYPING);
  };
  const search = h("input", {
    id: "search",
    type: "search",
    maxlength: 200,
    value: app.query.search,
    autocomplete: "off",
    spellcheck: "false",
    "aria-label": "Search",
    "aria-keyshortcuts": "/",
    placeholder: "Key, symbol, strategy or order ID",
    oninput,
  });
  const { blotter: page, cursors } = app;
  // Marked, not disabled, so that the last page does not take the keyboard's focus away.
  const turn = (text, to) => button(text, () => to && app.list({}, to), { "aria-disabled": String(!to) });
  const filtered = app.query.search || app.query.view !== "all";
  return panel(
    "blotter",
    "Blotter",
    h(
      "div.tools",
      choices("Show", VIEWS, app.query.view, (view) => app.list({ view })),
      search,
    ),
    app.blotterFailure &&
      !app.stale &&
      h("p.error", { role: "alert" }, `This list is out of date: ${app.blotterFailure}`),
    h(
      "div",
      { onpointermove: (event) => event.pointerType === "mouse" && (app.pointedAt = Date.now()) },
      page?.rows.length
        ? rows(app, page.rows)
        : h("p.empty", !page ? "Reading…" : filtered ? "Nothing matches." : "No orders yet."),
    ),
    h(
      "div.pages",
      h(
        "span.quiet",
        cursors.length
          ? `Page ${cursors.length + 1}`
          : app.held
            ? "New rows wait while you are in the list"
            : "Newest first",
      ),
      turn("Newer", cursors.length > 0 && cursors.slice(0, -1)),
      turn("Older", page?.older && [...cursors, page.older]),
    ),
  );
}
