// Works out what each peer is doing, and shows the peers as a table.

import { byId, fill, html, rowButton, svg, tabStop } from "./dom.js";
import { age, counted, label, none, peerName, withPeerNames } from "./format.js";

// The states, in the order of the legend.
export const states = {
  training: "a trainer whose update has not come yet",
  offered: "a trainer whose update is in",
  idle: "a trainer that waits for the job's start, or is not selected for this round",
  done: "stores the finished model",
  up: "a member that does not train this job",
  refused: "does not fit the job",
  out: "cannot write to its disk",
  left: "said goodbye",
  failed: "vanished without a goodbye",
  absent: "on the job's roster, but not seen by this peer",
};

export const isGone = (member) => !member.live;

// membersOf lists the live peers, those that have gone, and those that only the
// job's roster names.
export function membersOf(state, job) {
  const [trainers, offered, selected, holders, roster] = ["trainers", "offered", "selected", "holders", "roster"].map(
    (list) => new Set(job?.[list]),
  );
  const doing = (id) => {
    if (job?.state === "finished") return holders.has(id) ? "done" : "up";
    if (!trainers.has(id)) return "up";
    if (offered.has(id)) return "offered";
    return !job.holders?.length || (selected.size > 0 && !selected.has(id)) ? "idle" : "training";
  };
  const members = new Map(state.members.map((m) => [m.id, { ...m, live: true, state: doing(m.id) }]));
  for (const gone of state.departed) members.set(gone.id, { ...gone, state: gone.kind.replace("member_", "") });
  if (job?.state !== "finished") for (const id of roster) if (!members.has(id)) members.set(id, { id, state: "absent" });
  for (const { id, cause, reason } of job?.excluded ?? []) members.set(id, { ...members.get(id), id, state: cause === "refused" ? "refused" : "out", excluded: reason });

  for (const m of members.values()) {
    m.self = m.id === state.self;
    m.trains = trainers.has(m.id) || roster.has(m.id);
    m.missed = job?.absent?.[m.id] ?? 0;
    m.neighbors = [];
  }
  for (const [a, b] of state.links.map((link) => link.map((i) => members.get(state.members[i].id)))) {
    a.neighbors.push(b.id);
    b.neighbors.push(a.id);
  }
  // Trouble comes first, then trainers. States that change each round do not move a row.
  const rank = (m) => [m.state === "failed" || Boolean(m.excluded), m.state === "absent", m.self, m.trains, m.state !== "left", true].indexOf(true);
  return [...members.values()].sort((a, b) => rank(a) - rank(b) || label(a.id).localeCompare(label(b.id)));
}

// mark draws a state around the origin. States differ in shape as well as in color.
export function mark(state, radius) {
  const signs = { failed: "M-4-4 4 4M4-4-4 4", offered: "M-4 0-1 3 4-3", done: "M-4 0-1 3 4-3", left: "M-4 0H4", absent: "M0-5V1M0 4V5", refused: "M-4 4 4-4", out: "M0-5V1M0 4V5" };
  const sign = signs[state] && svg("path", { d: signs[state] });
  return svg("g", { class: `mark ${state}`, transform: `scale(${radius / 10})` }, svg("circle", { r: 9 }), sign);
}

export const badge = (state) => svg("svg", { class: "badge", viewBox: "-11 -11 22 22", "aria-hidden": true }, mark(state, 10));

const shownRounds = 24;

function participation(id, rounds) {
  const recent = rounds.slice(-shownRounds);
  const count = recent.filter((r) => r.contributors.has(id)).length;
  const bars = (inRound, d) => recent.map((r, i) => (r.contributors.has(id) === inRound ? `M${5 * i} ${d}` : "")).join("");
  const summary = `in ${count} of the last ${counted(recent.length, "round")}`;
  return svg(
    "svg",
    { class: "strip", viewBox: `0 0 ${5 * shownRounds} 14`, role: "img" },
    svg("title", {}, summary),
    svg("path", { class: "in", d: bars(true, "1h3v12h-3z") }),
    svg("path", { class: "out", d: bars(false, "10h3v3h-3z") }),
  );
}

function remark(member) {
  if (member.age !== undefined) return `${age(member.age)} ago`;
  return member.missed > 1 && member.state !== "idle" ? `missed ${member.missed}` : "";
}

export function showMembers(members, rounds, picked) {
  const body = byId("members");
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const shown = members.filter((m) => words.every((word) => `${m.id} ${label(m.id)} ${m.role ?? ""} ${m.state}`.toLowerCase().includes(word)));
  const stop = tabStop(body, shown.map((m) => m.id), picked);
  const contributed = (m) => rounds.length > 0 && (m.trains || rounds.slice(-shownRounds).some((r) => r.contributors.has(m.id)));
  const row = (m) =>
    html(
      "tr",
      { "data-key": m.id, "data-state": m.state, class: m.id === picked ? "picked" : "" },
      html("td", {}, rowButton(m.id === picked, m.id === stop, peerName(m.id)), m.self && html("span", { class: "tag" }, "this peer")),
      html("td", { title: states[m.state] }, badge(m.state), html("span", { class: "state" }, m.state), html("span", { class: "muted wide" }, remark(m))),
      html("td", { class: "wide clip role", title: m.role ?? "" }, html("bdi", {}, m.role ?? none)),
      html("td", { class: "wide" }, isGone(m) ? none : m.neighbors.length),
      html("td", {}, contributed(m) ? participation(m.id, rounds) : none),
    );
  fill(body, shown.length > 0 ? shown.map(row) : html("tr", {}, html("td", { colspan: 5, class: "muted" }, "No member matches the filter.")));

  const member = members.find((m) => m.id === picked);
  byId("member-detail").hidden = !member;
  if (member) fill(byId("member-detail"), html("code", { class: "whole" }, member.id), html("span", {}, ...withPeerNames(describe(member))));
}

function describe(m) {
  if (m.excluded) return `${m.state}: ${m.excluded}`;
  const facts = isGone(m)
    ? [m.age === undefined ? states[m.state] : `${m.state} ${age(m.age)} ago`, m.reason]
    : [states[m.state], counted(m.neighbors.length, "link"), m.transport && `a neighbor over ${m.transport}`, m.addr];
  return [m.role, ...facts].filter(Boolean).join(" · ");
}

export function showChanges(changes, members) {
  byId("log").hidden = changes.length === 0;
  const line = (change) => {
    const what = change.kind.replace("member_", "");
    const isLast = change === changes.findLast((other) => other.id === change.id);
    const { state, excluded } = (what !== "joined" && isLast && members.find((m) => m.id === change.id)) || {};
    const reason = excluded ?? (what === "failed" && change.reason);
    return html(
      "li",
      {},
      html("span", { class: "muted when" }, `${age(change.age)} ago`),
      badge(excluded ? state : what === "joined" ? "up" : what),
      html("span", {}, peerName(change.id), excluded && state === "refused" ? " was refused" : ` ${what}`, reason && html("bdi", { class: "muted" }, ": ", withPeerNames(reason))),
    );
  };
  fill(byId("changes"), changes.map(line).reverse());
}
