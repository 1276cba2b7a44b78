// One intent: where it stands, its orders or children, and its timeline.

import { offer } from "./actions.js";
import { rows } from "./blotter.js";
import { h } from "./dom.js";
import { NONE, clock, figure, rounded } from "./format.js";
import { button, facts, keyLink, some, stateBadge } from "./parts.js";

export function detail(app) {
  const close = button("Close", (event) => event.target.closest("dialog").close(), { autofocus: true });
  const failure = app.stale ? "Disconnected: this may be out of date." : app.detailFailure;
  return h(
    "div.sheet",
    h("header", h("h2.key", { id: "detail-title" }, app.key), app.detail && stateBadge(app.detail.row), close),
    failure && h("p.error", { role: "alert" }, failure),
    app.detail ? body(app, app.detail) : !failure && h("p.quiet", "Reading…"),
    app.notice && h("p.said", { role: "status" }, app.notice),
  );
}

function body(app, { row, terms, final, reserved, owner, orders, children, timeline, left_out: leftOut }) {
  const doubtful = orders.find((order) => order.state === "unknown");
  const about = { key: row.name, form: row.form, evidence: { Order: terms }, order: doubtful };
  if (doubtful) about.evidence["Order ID"] = doubtful.client_id ?? doubtful.broker_id;
  const middle = Math.floor(timeline.length / 2);
  return h(
    "div.story",
    { key: row.name },
    h("p.terms", terms),
    row.reason && h("p.quiet", row.reason),
    facts({
      Filled: `${figure(row.filled)} of ${figure(row.quantity)}`,
      Average: row.average_price && rounded(row.average_price),
      "Could still trade": figure(reserved),
      Code: row.code !== row.state && row.code,
      Strategy: row.strategy,
      From: owner,
      "Part of": row.parent !== null && keyLink(app, row.parent),
    }),
    h("div.buttons", doubtful && offer(app, "resolve", about, "primary"), !final && offer(app, "cancel", about)),
    children.length > 0 && [
      h("h3", "Children"),
      some(app, `children ${row.name}`, children, 25, (list) => rows(app, list)),
    ],
    orders.length > 0 && [h("h3", "Orders"), h("ul.placed", orders.map(placed))],
    h("h3", "Timeline"),
    h(
      "ol.timeline",
      timeline.map((one, index) => [
        leftOut > 0 &&
          index === middle &&
          h("li.quiet", h("span"), `${figure(leftOut)} steps are left out; tradeonce explain has them all.`),
        step(one, timeline[0].at),
      ]),
    ),
  );
}

function placed(order) {
  return h(
    "li",
    facts({
      "Client order ID": order.client_id ?? NONE,
      "Broker's ID": order.broker_id ?? NONE,
      Filled: `${figure(order.filled ?? 0)} of ${figure(order.quantity)}`,
      State: stateBadge(order),
    }),
  );
}

function step({ seq, at, kind, text, wire }, start) {
  return h(
    "li",
    { key: seq, class: kind },
    h("span.when.quiet", clock(at), h("small", `+${Math.max(at - start, 0).toFixed(3)} s`)),
    wire ? h("details", h("summary", text), h("pre", wire)) : h("div", text),
  );
}
