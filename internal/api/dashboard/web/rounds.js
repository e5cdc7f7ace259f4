// Lists the rounds, newest first, and who contributed to one of them.

import { byId, fill, focusedKey, html, rowButton, tabStop } from "./dom.js";
import { bytes, counted, duration, none, peerName, whole } from "./format.js";

export function showRounds(rounds, { metrics, time, sent }, { self, picked, limit }) {
  byId("history").hidden = rounds.length === 0;
  if (rounds.length === 0) return;
  const columns = [...metrics.slice(0, 2), sent, { ...time, title: "Time" }];
  const kind = (series) => (series === metrics[1] || series === sent ? "number wide clip" : "number clip");
  fill(
    byId("rounds-head"),
    html("th", {}, "Round"),
    html("th", { class: "number" }, "Contributors"),
    columns.map((series) => html("th", { class: kind(series) }, series.title)),
  );

  // New rounds do not push the row that has the focus out of the table.
  const body = byId("rounds");
  const focused = focusedKey(body);
  const oldest = Math.min(Math.max(rounds.length - limit, 0), focused === null ? Infinity : Math.max(focused - rounds[0].round, 0));
  const shown = [...rounds.keys()].slice(oldest).reverse();
  const stop = tabStop(body, shown.map((i) => String(rounds[i].round)), picked);
  const row = (i) => {
    const { round, contributors, cost } = rounds[i];
    const key = String(round);
    return html(
      "tr",
      { "data-key": key, class: key === picked ? "picked" : "" },
      html("td", {}, rowButton(key === picked, key === stop, key), cost?.attempts > 1 && html("span", { class: "tag warn" }, `${cost.attempts} tries`)),
      html("td", { class: "number" }, contributors.size),
      columns.map((series) => html("td", { class: kind(series) }, series.values[i] === null ? none : series.format(series.values[i]))),
    );
  };
  fill(body, shown.map(row));
  if (focused !== null && focusedKey(body) === null) body.lastChild.querySelector("button").focus({ preventScroll: true });
  byId("older").hidden = oldest === 0;

  const witness = rounds.findLast((r) => r.measured_at)?.measured_at;
  fill(byId("measured"), witness && ["bytes and times at ", witness === self ? "this peer" : peerName(witness)]);
  showRound(rounds.find((r) => String(r.round) === picked) ?? rounds.at(-1));
}

function showRound({ round, hash, samples, contributors, cost }) {
  const facts = [hash && `model ${hash.slice(0, 12)}`, counted(samples, "sample")].filter(Boolean);
  if (cost) facts.push(`${bytes(cost.sent)} out and ${bytes(cost.received)} in, in ${duration(cost.transfer_seconds)}`);
  const chip = ([id, count]) => html("li", {}, peerName(id), html("span", { class: "muted" }, whole(count)));
  fill(
    byId("round-detail"),
    html("p", {}, html("strong", {}, `Round ${round}`), ` · ${facts.join(" · ")}`),
    html("ul", { class: "chips", tabindex: 0, "aria-label": "Contributors and their samples" }, [...contributors].map(chip)),
  );
}
