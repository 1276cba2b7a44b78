import { h } from "./dom.js";

export const NONE = "–";

/** Decimals arrive as text and stay text, so no digit is lost to floating point. */
export function figure(value, places = 0) {
  if (value == null) return NONE;
  const parts = /^(-?)(\d+)\.?(\d*)(?:e([+-]?\d+))?$/i.exec(value);
  if (!parts) return String(value);
  const [, sign, units, fraction, exponent = 0] = parts;
  const point = units.length + Number(exponent);
  const digits = ("0".repeat(Math.max(-point, 0)) + units + fraction).padEnd(point, "0");
  const whole = BigInt(digits.slice(0, Math.max(point, 0))).toLocaleString("en-US");
  const rest = digits.slice(Math.max(point, 0)).replace(/0+$/, "").padEnd(places, "0");
  return (sign && /[1-9]/.test(digits) ? "−" : "") + whole + (rest && `.${rest}`);
}

export const price = (value) => figure(value, 2);

/** For averages and sums of money, whose far digits are noise. */
export function rounded(value) {
  if (value == null) return NONE;
  const small = Math.abs(value) > 0 && Math.abs(value) < 1;
  return price(small ? Number(value).toPrecision(4) : Number(value).toFixed(2));
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  const [size, unit] = seconds < 1 ? [seconds * 1000, "ms"] : seconds < 120 ? [seconds, "s"] : [seconds / 60, "min"];
  return `${figure(size.toPrecision(2))} ${unit}`;
}

export function age(seconds) {
  const s = Math.max(Math.floor(seconds), 0);
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  return s < 172800 ? `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min` : `${Math.floor(s / 86400)} days`;
}

const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
export const ZONE = TIME.resolvedOptions().timeZone;

export function clock(at) {
  const date = new Date(at * 1000);
  return (date.toDateString() === new Date().toDateString() ? "" : `${DAY.format(date)} `) + TIME.format(date);
}

export const words = (code) => code.replaceAll("_", " ");
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Advice quotes commands in backticks. */
export const advice = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
