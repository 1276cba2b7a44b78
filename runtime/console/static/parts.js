// Pieces that several screens share.

import { h } from "./dom.js";
import { words } from "./format.js";

const TONES = {
  filled: "good",
  satisfied: "good",
  unknown: "bad",
  rejected: "warn",
  denied: "warn",
  not_placed: "warn",
  pending: "busy",
  working: "busy",
  prepared: "busy",
  submitting: "busy",
  acknowledged: "busy",
  partially_filled: "busy",
};
const SAYS_MORE = ["unresolved", "cancelling", "replacing", "overfilled"];

export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const stateBadge = ({ state, code }) => badge(words(SAYS_MORE.includes(code) ? code : state), TONES[state]);

export const button = (text, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, text);

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  // An ID is copied or read out to the broker, so l must not look like I, and one click selects it.
  const fact = ([name, value]) => h("div", h("dt", name), h("dd", name.endsWith(" ID") ? h("code.id", value) : value));
  return given.length > 0 && h("dl.facts", given.map(fact));
}

export function panel(id, title, tools, ...body) {
  const head = h("header", h("h2", { id: `${id}-title` }, title), tools);
  return h("section.panel", { id, key: id, "aria-labelledby": `${id}-title` }, head, body);
}

export function choices(label, options, chosen, choose) {
  const one = ([value, text]) => button(text, () => choose(value), { "aria-pressed": String(value === chosen) });
  return h("div.choices", { role: "group", "aria-label": label }, options.map(one));
}

/** A column is [heading, classes, cell]. `about` gives a row's properties, among them its key. */
export function table(columns, rows, about) {
  const head = columns.map(([name, kind]) => h("th", { scope: "col", class: kind }, name));
  const line = (row) =>
    h(
      "tr",
      about(row),
      columns.map(([, kind, cell]) => h("td", { class: kind }, cell(row))),
    );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** Draws the first `most`, with a button for the rest. */
export function some(app, name, items, most, view) {
  const all = app.expanded.has(name) || items.length <= most;
  const expand = () => app.change({ expanded: new Set([...app.expanded, name]) });
  return [view(all ? items : items.slice(0, most)), !all && h("p.more", button(`Show all ${items.length}`, expand))];
}

export function address(account, key) {
  return `#${new URLSearchParams(key == null ? { account } : { account, key })}`;
}

export const keyLink = (app, key, text = key) => h("a.key", { href: address(app.account, key), title: key }, text);
export const money = (live) => badge(live ? "LIVE" : "PAPER", live ? "live" : "paper");
