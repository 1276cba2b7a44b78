// Three bar charts over one span of time.

import { h } from "./dom.js";
import { NONE, clock, count, duration } from "./format.js";
import { choices, panel } from "./parts.js";

const SPANS = [
  [600, "10 min"],
  [3600, "1 h"],
  [86400, "24 h"],
];
const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

/** `read` gives a point's value, the taller one behind it, and both in words. */
const spread = (name, noun) => (point) => {
  const found = point[name];
  const more = found && `median · p99 ${duration(found.p99)} · ${count(found.count, noun)}`;
  return found && { value: found.median, behind: found.p99, more };
};

function rate({ latency, unknown }) {
  const value = latency && unknown / latency.count;
  return latency && { value, behind: value, more: `${unknown} of ${count(latency.count, "send")}` };
}

const CHARTS = [
  ["Submit latency", spread("latency", "send"), duration, "held"],
  ["Unknown rate", rate, percent, "unknown"],
  ["Time to resolve", spread("resolve", "order"), duration, "held"],
];

export function charts(app) {
  const tools = choices("Span", SPANS, app.span, app.chart);
  return panel(
    "charts",
    ["Sending", h("span.quiet.aside", " as seen since this daemon started")],
    tools,
    h(
      "div.charts",
      CHARTS.map((one) => chart(app.overview.chart, ...one)),
    ),
  );
}

function chart({ points, whole }, name, read, show, kind) {
  const [values, total] = [points.map(read), read(whole)];
  const top = Math.max(0, ...values.map((one) => one?.behind ?? 0));
  const width = 100 / points.length;
  const bars = (one, index) => {
    const label = one && h("title", `${clock(points[index].at)}: ${show(one.value)} ${one.more}`);
    const bar = (value, paint) => {
      const height = Math.max(top && (100 * value) / top, 1.5);
      const place = { x: `${index * width}%`, width: `${width * 0.75}%`, y: `${100 - height}%`, height: `${height}%` };
      return h("rect", { class: paint, ...place }, label);
    };
    return one && [bar(one.behind, "working"), one.value > 0 && bar(one.value, kind)];
  };
  return h(
    "figure",
    h(
      "figcaption",
      h("h3", name),
      h("strong", total ? show(total.value) : NONE),
      h("span.quiet", ` ${total?.more ?? "none in this span"}`),
    ),
    h("div.axis", h("span", top ? show(top) : "\u00a0")),
    h("svg", { role: "img", "aria-label": `${name} over time` }, values.map(bars)),
    h("div.axis", h("span", clock(whole.at)), h("span", "now")),
  );
}
