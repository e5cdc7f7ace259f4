// Turns rounds into the series that the figures, charts and table share.

import { bytes, duration, metricFormat } from "./format.js";

// seriesOf returns the metrics, loss and accuracy first, and then the costs.
// A round without a value has null.
export function seriesOf(rounds) {
  const rank = (name) => ["accuracy", "loss"].indexOf(name);
  const names = [...new Set(rounds.flatMap((r) => [...r.metrics.keys()]))].sort((a, b) => rank(b) - rank(a) || a.localeCompare(b));
  const metrics = names.map((name) => {
    const values = rounds.map((r) => r.metrics.get(name) ?? null);
    const title = rank(name) < 0 ? name : name[0].toUpperCase() + name.slice(1);
    return { key: `metric ${name}`, title, values, format: metricFormat(name, values), color: name === "accuracy" ? "good" : "accent" };
  });
  const cost = (title, read, format) => ({ key: title, title, values: rounds.map((r) => (r.cost ? read(r.cost) : null)), format, color: "cost", fromZero: true });
  return {
    metrics,
    time: cost("Round time", (c) => c.seconds ?? null, duration),
    sent: cost("Sent", (c) => c.sent, bytes),
  };
}

export const latest = (series) => series.values.findLast((value) => value !== null) ?? null;
