// Spells numbers and names for people.

import { html } from "./dom.js";

export const none = "–";

let names = new Map();

export const setNames = (byID) => (names = new Map(Object.entries(byID)));

// A peer with no name is known by the end of its ID, as all IDs start alike.
export const label = (id) => names.get(id) ?? id.slice(-6);

// Only an ID is set as code, so that no name can pass for one.
export const peerName = (id) => html(names.has(id) ? "bdi" : "code", { class: "peer", title: id }, label(id));

// The peer's sentences name a setting in backticks.
const withSettings = (text) => text.split(/\B`([a-z][a-z0-9-]*)`\B/).map((part, i) => (i % 2 ? html("code", {}, part) : part));

// withPeerNames shortens the IDs in a sentence, and sets off its settings.
export const withPeerNames = (text) => text.split(/\b(12D3Koo\w{45})\b/).flatMap((part, i) => (i % 2 ? peerName(part) : withSettings(part)));

export const whole = (n) => n.toLocaleString("en");

export const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function figures(value, digits) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e6)) return value.toExponential(1);
  return size >= 10 ** digits - 0.5 ? value.toFixed(0) : value.toPrecision(digits);
}

// Zeros at the end line up a column, but only crowd an axis.
export const trimmed = (text) => text.replace(/(?:(\.\d*[1-9])|\.)0+(?!\d)/, "$1");

export function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= 1000;
  return `${unit === 0 ? Math.round(n) : figures(n, 3)} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${figures(seconds, 3)} s`;
  if (seconds < 7200) return `${figures(seconds / 60, 3)} min`;
  return `${figures(seconds / 3600, 3)} h`;
}

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

// metricFormat shows an accuracy in percent, if all its values are shares.
export function metricFormat(name, values) {
  const isShare = /acc(uracy)?$/i.test(name) && values.every((v) => v === null || (v >= 0 && v <= 1));
  return isShare ? (v) => `${figures(100 * v, 3)}%` : (v) => figures(v, Math.abs(v) < 1 ? 3 : 4);
}
