// The frame: signing in, the bar, and the state of the link.

import { act, offer } from "./actions.js";
import { blotter } from "./blotter.js";
import { charts } from "./charts.js";
import { concerns } from "./concerns.js";
import { h } from "./dom.js";
import { exposure, positions } from "./book.js";
import { ZONE, age } from "./format.js";
import { address, badge, button, money } from "./parts.js";

export function title(app) {
  if (!app.summary) return "tradeonce";
  const waiting = app.overview.accounts.reduce((sum, one) => sum + one.concerns, 0);
  return `${app.stale ? "Disconnected · " : waiting ? `(${waiting}) ` : ""}${app.account} · tradeonce`;
}

export function page(app, signedIn) {
  if (!signedIn) return signIn(app);
  if (!app.summary) {
    const text = app.failure ? `${app.failure} Trying again.` : "Connecting…";
    return h(
      "main.door",
      { key: "waiting" },
      h("p", { role: "status" }, text),
      button("Sign out", () => app.signOut()),
    );
  }
  const { figures, token, role } = app.overview;
  const panels = figures && [h("div.pair", positions(app), exposure(app)), blotter(app), charts(app)];
  return [
    h("div.top", bar(app), app.stale && disconnected(app)),
    h("main.account", { key: app.account, class: app.stale && "stale" }, accounts(app), concerns(app), panels),
    h(
      "footer",
      h("span", `${token} (${role}) · times in ${ZONE}`),
      button("Sign out", () => app.signOut()),
    ),
    h(
      "div.notice",
      { role: "status" },
      app.notice && [h("span", app.notice), button("OK", () => app.change({ notice: null }))],
    ),
  ];
}

function signIn(app) {
  const onsubmit = (event) => {
    event.preventDefault();
    const secret = document.getElementById("token").value.trim();
    if (secret) app.signIn(secret);
  };
  // The field has no name, so no submission of the form could put it in an address.
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  return h(
    "main.door",
    { key: "door" },
    h("h1", "tradeonce"),
    h(
      "form",
      { onsubmit },
      h("label", { for: "token" }, "Token"),
      field,
      app.refusal && h("p.error", { role: "alert" }, `Refused: ${app.refusal}.`),
      h("button.primary", "Open the console"),
    ),
    h("p.quiet", "An operator's token can act; a reader's can look. It is kept until this tab closes."),
    h("p.quiet", "A daemon whose config has no tokens makes one, and its log names the file."),
  );
}

function bar(app) {
  const { account } = app.summary;
  const health = app.overview.figures?.health;
  // Before its venue has been made, an account does not know whose money it trades.
  const known = health || account.live;
  return h(
    "header.bar",
    { class: account.live && "live" },
    h("span.brand", "tradeonce"),
    h("strong.name", account.name),
    known && money(account.live),
    account.venue !== "paper" && h("span.quiet.wide", account.venue),
    h("span.link.wide", { class: app.stale ? "bad" : "good" }, app.stale ? "Disconnected" : "Connected"),
    health &&
      h(
        "div.controls",
        offer(app, "reconcile"),
        app.may("halt") &&
          button(health.halt ? "Resume" : "Halt", () => act(app, health.halt ? "resume" : "halt"), {
            class: health.halt ? null : "danger",
          }),
      ),
  );
}

function disconnected(app) {
  return h(
    "p.banner",
    h("strong", { role: "alert" }, "Disconnected."),
    ` ${app.failure ?? "No news has come."} What you see is ${age(app.silence)} old, and trading may be going on. Trying again.`,
  );
}

function accounts(app) {
  const tab = ({ account, concerns: waiting, urgent }) =>
    h(
      "a",
      { key: account.name, href: address(account.name), "aria-current": account.name === app.account && "page" },
      account.name,
      account.live && money(true),
      waiting > 0 && badge(`${waiting} to see`, urgent ? "bad" : "warn"),
    );
  return (
    app.overview.accounts.length > 1 && h("nav.accounts", { "aria-label": "Accounts" }, app.overview.accounts.map(tab))
  );
}
