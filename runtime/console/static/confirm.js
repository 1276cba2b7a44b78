// The confirmation that every action passes through. No refresh redraws it.

import { draw, h } from "./dom.js";
import { button, facts, money } from "./parts.js";

const dialog = document.getElementById("confirm");
let current = null;

export function dismissConfirmation() {
  current = null;
  dialog.close();
}

export function confirm(account, { title, text, danger, evidence = {}, fields }, perform) {
  const mine = (current = Symbol());
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    const values = Object.fromEntries(new FormData(event.target));
    const reason = values.reason.trim();
    if (!reason) return show("Give a reason.");
    busy = true;
    show();
    let failure;
    try {
      await perform({ ...values, reason });
    } catch (error) {
      const unsure = !error.status || error.status === 500;
      failure = unsure
        ? `${error.message} It is not known whether this took effect. It is safe to try again.`
        : error.message;
    }
    busy = false;
    if (current !== mine) return;
    if (!failure) return dialog.close();
    show(failure);
    // Closing the dialog does not withdraw a request, so its failure must still be seen.
    if (!dialog.open) dialog.showModal();
  }

  function show(failure) {
    const form = h(
      "form",
      { onsubmit },
      h("h2", { id: "confirm-title" }, title),
      h("p", h("strong", account.name), " ", money(account.live), account.live && " This is real money."),
      facts(evidence),
      h("p.quiet", text),
      fields,
      h(
        "label",
        "Reason, for the record",
        h("input", { name: "reason", required: true, maxlength: 1000, autocomplete: "off" }),
      ),
      failure && h("p.error", { role: "alert" }, failure),
      h(
        "div.buttons",
        button(busy ? "Hide" : "Back", () => dialog.close()),
        h(
          "button",
          { class: danger ? "primary danger" : "primary", "aria-disabled": String(busy) },
          busy ? "Working…" : title,
        ),
      ),
    );
    draw(dialog, form);
  }

  draw(dialog, null);
  show();
  dialog.showModal();
  // Typing a reason must not land on a checkbox, where a space would tick it.
  dialog.querySelector("[type=radio], [name=reason]").focus();
}
