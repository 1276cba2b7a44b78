// What an operator can do. Each is described from the figures on the screen at the click, and acts on those.

import { Failure, call, under } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { figure, words } from "./format.js";
import { button } from "./parts.js";

function segment(key) {
  // A browser takes these for steps in the path, however they are encoded.
  if (key === "." || key === "..") throw new Failure(422, "A browser cannot address this key; use the command line.");
  return encodeURIComponent(key);
}

const tick = (type, name, value, text, more) =>
  h("label.tick", h("input", { type, name, value, ...more }), h("span", text));
const amount = (name, text) => h("label", text, h("input", { name, inputmode: "decimal", autocomplete: "off" }));

const ACTIONS = {
  halt: () => ({
    title: "Halt trading",
    text: "No new exposure is taken until someone resumes, even after a restart. Cancels and reduce-only exits still pass.",
    danger: true,
    fields: tick("checkbox", "cancel", "yes", "Also cancel every live intent, protective stops included"),
    async perform(ask, { reason, cancel }) {
      await ask("halt", { reason, cancel: Boolean(cancel) });
      return cancel ? "Halted, and cancels are under way." : "Halted. Resting orders are left as they are.";
    },
  }),
  resume: () => ({
    title: "Resume trading",
    text: "Strategies can open positions again at once. Restricted instruments stay restricted.",
    async perform(ask, { reason }) {
      await ask("resume", { reason });
      return "Trading has resumed.";
    },
  }),
  reconcile: () => ({
    title: "Reconcile now",
    text: "Reads the broker's orders, executions and positions, and compares them with ours.",
    async perform(ask, { reason }) {
      const pass = await ask("reconcile", { reason });
      if (!pass.read) throw new Failure(503, `The broker's book could not be read: ${pass.reason}`);
      return pass.complete
        ? "Reconciled with the broker."
        : `The book was read, but not every lookup ended: ${pass.reason}`;
    },
  }),
  cancel: ({ key, form, evidence }) => ({
    title: "Cancel this intent",
    text: [
      form && "Its children are cancelled too, protective exits included. ",
      "What has filled stays. The rest can still fill until the broker confirms the cancel.",
    ],
    danger: true,
    evidence: { Key: key, ...evidence },
    async perform(ask, { reason }) {
      const { state } = await ask(`intents/${segment(key)}`, { reason }, "DELETE");
      const live = ["pending", "working", "unknown"].includes(state);
      return live
        ? `The cancel of ${key} is recorded, and is repeated until the order ends.`
        : `${key} is ${words(state)}.`;
    },
  }),
  resolve: ({ key, evidence, order }) => ({
    title: "Resolve this order",
    text: "It is looked up once more, and what the broker shows outranks you. Otherwise its reservation ends on your word.",
    danger: true,
    evidence: { Key: key, ...evidence },
    fields: h(
      "fieldset",
      h("legend", "The broker says that"),
      !order.broker_id && tick("radio", "outcome", "not_placed", "It was never placed", { required: true }),
      tick("radio", "outcome", "cancelled", "It was cancelled", { required: true }),
      tick("radio", "outcome", "filled", "It filled", { required: true }),
      h("div.amounts", amount("filled", "Quantity filled"), amount("price", "Average price")),
      h("p.amounts.quiet", "An empty quantity is all of a filled order, and no more of a cancelled one."),
    ),
    async perform(ask, { reason, outcome, filled, price }) {
      const traded = outcome === "not_placed" ? {} : { filled: filled.trim() || null, price: price.trim() || null };
      const adds = traded.filled ? Number(traded.filled) > Number(order.filled ?? 0) : outcome === "filled";
      if (adds && !traded.price && !order.limit_price)
        throw new Failure(422, "Give the average price: this order has no limit.");
      const status = await ask(`resolve/${segment(key)}`, { reason, outcome, ...traded });
      const stands = `${key} is ${words(status.state)}, with ${figure(status.filled)} filled.`;
      const ours = !status.repeat && status.orders.at(-1)?.code === "resolved";
      return ours
        ? `Resolved: ${stands}`
        : `Your answer was not used, because the order's outcome is now known: ${stands}`;
    },
  }),
  accept_position: ({ symbol, expected, evidence }) => ({
    title: `Accept ${figure(expected)} ${symbol}`,
    text: "Our book takes the broker's figure as an adjustment, and the break ends. Nothing is traded. It is refused if that figure has changed.",
    evidence,
    async perform(ask, { reason }) {
      await ask("accept-position", { reason, symbol, expected });
      return `Our book now shows ${figure(expected)} ${symbol}.`;
    },
  }),
  dismiss: ({ name, text }) => ({
    title: "Dismiss this alert",
    text,
    async perform(ask, { reason }) {
      await ask("dismiss", { reason, alert: name });
      return "The alert is dismissed.";
    },
  }),
};

const LABELS = {
  resume: "Resume",
  reconcile: "Reconcile",
  cancel: "Cancel intent",
  resolve: "Resolve",
  accept_position: "Accept the broker's figure",
  dismiss: "Dismiss",
};
const NOTICE_LASTS = 15000;

export function act(app, name, about) {
  const { account } = app.summary;
  const action = ACTIONS[name](about);
  const ask = (path, fields, method = "POST") => call(under(account.name, path), fields, method);
  confirm(account, action, async (values) => {
    const notice = await action.perform(ask, values).finally(() => app.account === account.name && app.refresh());
    if (app.account !== account.name) return;
    app.change({ notice });
    setTimeout(() => app.notice === notice && app.change({ notice: null }), NOTICE_LASTS);
  });
}

/** A button for the action, if the token may take it. */
export function offer(app, name, about, kind) {
  return app.may(name) && button(LABELS[name], () => act(app, name, about), { class: kind });
}
