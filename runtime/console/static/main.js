// The console's state, and the reads that fill it. Views are functions of `app`.

import { call, token, under } from "./api.js";
import { dismissConfirmation } from "./confirm.js";
import { detail } from "./detail.js";
import { draw } from "./dom.js";
import { page, title } from "./page.js";
import { address } from "./parts.js";
import { watch } from "./watch.js";

const STALE_AFTER = 12;
const POINTING = 3000;
const drawer = document.getElementById("detail");

const blank = () => ({
  account: null,
  overview: null,
  readAt: 0,
  failure: null,
  notice: null,
  expanded: new Set(),
  span: 600,
  query: { view: "all", search: "" },
  cursors: [],
  blotter: null,
  blotterFailure: null,
  held: false,
  pointedAt: 0,
  key: null,
  detail: null,
  detailFailure: null,
});

const app = {
  ...blank(),
  refusal: null,
  listing: 0,
  get silence() {
    return (Date.now() - app.readAt) / 1000;
  },
  /** The daemon's time, so that ages are right on a device whose clock is not. */
  get now() {
    return app.overview.now + app.silence;
  },
  get stale() {
    return app.failure !== null || (app.overview !== null && app.silence > STALE_AFTER);
  },
  get summary() {
    return app.overview?.accounts.find((one) => one.account.name === app.account);
  },
  may: (route) => app.overview.may.includes(route),
  change(changes) {
    Object.assign(app, changes);
    render();
  },
  async list(query, cursors = []) {
    app.change({ query: { ...app.query, ...query }, cursors, held: false, listing: app.listing + 1 });
    await readBlotter(true);
    app.listing -= 1;
  },
  chart(span) {
    app.change({ span });
    readOverview();
  },
  refresh,
  signIn(secret) {
    token.set(secret);
    app.change({ refusal: null });
    route();
  },
  signOut(refusal = null) {
    token.forget();
    leave();
    app.change({ refusal });
    document.getElementById("token").focus();
  },
};

function render() {
  draw(document.getElementById("page"), page(app, token.get() !== null));
  if (document.title !== title(app)) document.title = title(app);
  const open = app.key !== null && app.overview !== null;
  draw(drawer, open && detail(app));
  if (open && !drawer.open) drawer.showModal();
  if (!open && drawer.open) drawer.close();
}

let stopWatching = () => {};
let visit = 0;
const newest = {};

function leave() {
  visit += 1;
  stopWatching();
  dismissConfirmation();
  Object.assign(app, blank());
}

/** An answer is dropped if the view has been asked for again, or the account left. */
async function read(view, fields, succeeded, failed) {
  const [mine, during] = [(newest[view] = Symbol()), visit];
  const outcome = await call(under(app.account, `console/${view}`), fields).then(
    (body) => ({ body }),
    (error) => ({ error }),
  );
  if (newest[view] !== mine || visit !== during) return;
  if ([401, 403].includes(outcome.error?.status)) app.signOut(outcome.error.message);
  else app.change(outcome.error ? failed(outcome.error.message) : succeeded(outcome.body));
}

function readOverview() {
  const succeeded = (overview) => ({ overview, readAt: Date.now(), failure: null });
  return read("overview", { span: app.span }, succeeded, (failure) => ({ failure }));
}

/** While someone is aiming at a row, its neighbours change in place and no new ones push it away. */
function readBlotter(asked = false) {
  const aiming = () => Date.now() - app.pointedAt < POINTING || document.querySelector("#blotter tbody :focus-visible");
  const holding = () => Boolean(!asked && app.blotter?.rows.length && !app.blotterFailure && aiming());
  const held = holding();
  const succeeded = (blotter) => (!held && holding() ? {} : { blotter, held, blotterFailure: null });
  const fields = held ? { ...app.blotter.here, ...app.query } : { ...app.cursors.at(-1), ...app.query };
  return read("blotter", fields, succeeded, (blotterFailure) => ({ blotterFailure }));
}

function readDetail() {
  const key = app.key;
  const succeeded = (found) => (key === app.key ? { detail: found, detailFailure: null } : {});
  return key !== null && read("intent", { key }, succeeded, (detailFailure) => ({ detailFailure }));
}

async function refresh() {
  const wanted = !app.listing && (!document.hidden || !app.blotter);
  await Promise.all([readOverview(), wanted && readBlotter(), readDetail()]);
  return app.failure === null ? app.overview?.figures?.health.seq : undefined;
}

async function route() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  if (token.get() === null) return app.signOut(app.refusal);
  if (app.account === null || (wanted.get("account") ?? app.account) !== app.account) {
    leave();
    render();
    const during = visit;
    const found = await call("v1/accounts").catch((error) => error);
    if (visit !== during) return;
    if (found.status === 401) return app.signOut(found.message);
    if (found instanceof Error) {
      setTimeout(() => visit === during && route(), 2000);
      return app.change({ failure: found.message });
    }
    const names = found.accounts.map((account) => account.name);
    if (!names.length) return app.signOut("this token may use no account");
    app.account = wanted.get("account") ?? names[0];
    if (!names.includes(app.account)) {
      app.notice = `This token has no account “${app.account}”, so this is ${names[0]}.`;
      app.account = names[0];
      wanted.delete("key");
    }
    history.replaceState(null, "", address(app.account, wanted.get("key")));
    stopWatching = watch(app.account, refresh);
  }
  dismissConfirmation();
  app.change({ key: wanted.get("key"), detail: null, detailFailure: null });
  readDetail();
}

drawer.addEventListener("close", () => {
  if (drawer.open || app.key === null) return;
  history.replaceState(null, "", address(app.account));
  app.change({ key: null });
});
drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());

addEventListener("keydown", (event) => {
  const busy = event.target.closest("input, textarea, dialog") || event.ctrlKey || event.metaKey;
  if (event.key !== "/" || busy) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});
addEventListener("hashchange", route);
setInterval(render, 1000);
route();
