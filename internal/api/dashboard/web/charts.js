// Plots each series by round, with uPlot.

import { byId, fill, html } from "./dom.js";
import { none, trimmed } from "./format.js";

// Each contributor may name metrics of its own.
const maxCharts = 16;
const font = "11px system-ui, sans-serif";
const roundSteps = [1, 2, 5].flatMap((step) => [0, 1, 2, 3, 4, 5, 6].map((power) => step * 10 ** power)).sort((a, b) => a - b);

const charts = new Map();

// A canvas needs the color itself, not the style sheet's name for it.
function color(name, opacity = 1) {
  const probe = byId("charts");
  probe.style.outlineColor = `var(--${name})`;
  const [r, g, b] = getComputedStyle(probe).outlineColor.match(/[\d.]+/g);
  return `rgba(${r}, ${g}, ${b}, ${opacity})`;
}

class Chart {
  constructor(series) {
    this.series = series;
    this.readout = html("span", { class: "readout" });
    this.area = html("div", { class: "plot", role: "img" });
    this.card = html("section", { class: "card chart" }, html("div", { class: "card-head" }, html("h2", {}, series.title), this.readout), this.area);
    const axis = { font, stroke: () => color("muted"), ticks: { show: false }, grid: { stroke: () => color("line"), width: 1 } };
    const line = () => color(series.color);
    const options = {
      width: 100,
      height: 100,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, sync: { key: "rounds" } },
      scales: {
        x: { time: false, range: (_, low, high) => (low === high ? [low - 1, high + 1] : [low, high]) },
        y: series.fromZero ? { range: (_, __, high) => [0, 1.15 * high || 1] } : {},
      },
      axes: [
        { ...axis, size: 24, grid: { show: false }, incrs: roundSteps },
        { ...axis, size: 54, space: 32, values: (_, ticks) => ticks.map((v) => trimmed(this.series.format(v))) },
      ],
      series: [{}, { stroke: line, width: 2, spanGaps: true, fill: () => color(series.color, 0.08), points: { fill: line, size: 5, space: 14, filter: lonePoint } }],
      hooks: { setCursor: [() => this.read()] },
    };
    this.plot = new uPlot(options, [[], []], this.area);
    this.sizes = new ResizeObserver(([{ contentRect }]) => this.plot.setSize({ width: contentRect.width, height: contentRect.height }));
    this.sizes.observe(this.area);
  }

  show(numbers, series) {
    this.series = series;
    this.plot.setData([numbers, series.values]);
    const known = series.values.filter((v) => v !== null).map(series.format);
    this.area.setAttribute("aria-label", `${series.title} by round, from ${known[0]} to ${known.at(-1)}`);
    this.read();
  }

  // read shows the value under the pointer, or else the newest.
  read() {
    const [numbers, values] = this.plot.data;
    const i = this.plot.cursor.idx ?? values.findLastIndex((v) => v !== null);
    if (numbers[i] === undefined) return;
    fill(this.readout, html("span", { class: "muted" }, `round ${numbers[i]} `), values[i] === null ? none : this.series.format(values[i]));
  }

  remove() {
    this.sizes.disconnect();
    this.plot.destroy();
    this.card.remove();
  }
}

export function showCharts(rounds, { metrics, time, sent }) {
  const shown = [...metrics.slice(0, maxCharts), time, sent].filter((series) => series.values.some((v) => v !== null));
  for (const [key, chart] of charts) {
    if (shown.some((series) => series.key === key)) continue;
    chart.remove();
    charts.delete(key);
  }
  const box = byId("charts");
  box.hidden = shown.length === 0;
  const numbers = rounds.map((r) => r.round);
  shown.forEach((series, i) => {
    if (!charts.has(series.key)) charts.set(series.key, new Chart(series));
    const chart = charts.get(series.key);
    if (box.children[i] !== chart.card) box.insertBefore(chart.card, box.children[i] ?? null);
    chart.show(numbers, series);
  });
}

// A single value makes no line, so it is marked however crowded the axis is.
function lonePoint(plot, series) {
  const at = plot.data[series].flatMap((value, i) => (value === null ? [] : [i]));
  return at.length === 1 ? at : null;
}
