// Asks the peer for its state once a second, and has each part show it.

import { showCharts } from "./charts.js";
import { byId, fill, html, onPick, withArrows } from "./dom.js";
import { age, peerName, setNames } from "./format.js";
import { showGraph } from "./graph.js";
import { History } from "./history.js";
import { showFigures, showJob, showTabs } from "./job.js";
import { membersOf, showChanges, showMembers } from "./members.js";
import { ask, remember, remembered, takeToken } from "./peer.js";
import { showRounds } from "./rounds.js";
import { seriesOf } from "./series.js";

const pollMs = 1000;
const patienceSeconds = 10;
const roundsAPage = 50;

let state; // the peer's last answer
let rate = 0;
let history = new History();
// What the reader has chosen, and what came of it.
const view = { job: null, member: null, round: null, limit: roundsAPage, downloading: false, error: "" };

function currentJob() {
  const { jobs } = state;
  const named = (name) => jobs.find((job) => job.job === name);
  const live = jobs.filter((job) => job.state !== "finished");
  return named(view.job) ?? named(history.name) ?? live.find((job) => job.trainer) ?? live[0] ?? jobs[0];
}

function show() {
  if (!state) return;
  const job = currentJob();
  if (job?.job !== history.name) {
    history = new History(job?.job);
    Object.assign(view, { round: null, limit: roundsAPage, error: "" });
  }
  if (job) history.follow(job).then((changed) => changed && show());
  // The history comes after the state, and may be ahead of it.
  const rounds = history.rounds.filter((r) => r.round <= job.round);
  const [members, series] = [membersOf(state, job), seriesOf(rounds)];

  byId("main").hidden = false;
  fill(byId("self"), "peer ", peerName(state.self), html("span", { class: "wide", title: state.version }, ` · up ${age(state.uptime)}`));
  showTabs(state.jobs, job);
  showJob(job, members);
  showFigures(state, job, members, series, rate);
  showCharts(rounds, series);
  showRounds(rounds, series, { self: state.self, picked: view.round, limit: view.limit });
  showMembers(members, rounds, view.member);
  showGraph(members, view.member);
  showChanges(state.changes);
  fill(byId("download"), view.downloading ? "Fetching…" : "Download model");
  say("job-error", view.error || history.error);
}

function say(id, ...text) {
  byId(id).hidden = !text[0];
  fill(byId(id), text);
}

function choose(change) {
  Object.assign(view, change);
  show();
}

function showConnection(status, ...notice) {
  document.body.dataset.connection = status;
  fill(byId("connection"), status);
  say("notice", ...notice);
}

async function poll() {
  const command = html("code", {}, "p2pnode dashboard");
  let next;
  try {
    next = await ask("GET", "state", {}, patienceSeconds);
  } catch (error) {
    if (error.code === "unauthorized") return showConnection("locked", "This page lacks the peer's token, which is new at each start. Open the whole URL that ", command, " prints.");
    return showConnection("offline", "The peer does not answer, so this is the last that it said. If it has restarted, ", command, " prints its new URL.");
  }
  const traffic = (s) => s.sent + s.received;
  rate = state && next.uptime > state.uptime ? Math.max(traffic(next) - traffic(state), 0) / (next.uptime - state.uptime) : 0;
  state = next;
  setNames(state.names);
  showConnection("live");
  show();
}

async function download() {
  if (view.downloading) return;
  choose({ downloading: true, error: "" });
  try {
    const { url } = await ask("POST", "download", { job: history.name });
    html("a", { href: url, download: "" }).click();
  } catch (error) {
    view.error = `Cannot download the model: ${error.message}`;
  }
  choose({ downloading: false });
}

const systemDark = matchMedia("(prefers-color-scheme: dark)");
let theme = remembered("theme");
const isDark = () => (theme ? theme === "dark" : systemDark.matches);

function applyTheme() {
  document.documentElement.style.colorScheme = theme ?? "";
  byId("theme").setAttribute("aria-pressed", isDark());
  show();
}

byId("theme").addEventListener("click", () => {
  theme = isDark() ? "light" : "dark";
  remember("theme", theme);
  applyTheme();
});
systemDark.addEventListener("change", applyTheme);
byId("download").addEventListener("click", download);
byId("filter").addEventListener("input", show);
byId("older").addEventListener("click", () => choose({ limit: view.limit + 4 * roundsAPage }));
onPick(byId("jobs"), (job) => choose({ job }));
onPick(byId("rounds"), (round) => choose({ round: round === view.round ? null : round }));
for (const id of ["members", "nodes", "trainers"]) onPick(byId(id), (member) => choose({ member: member === view.member ? null : member }));
for (const id of ["members", "rounds"]) withArrows(byId(id));
addEventListener("keydown", (event) => event.key === "Escape" && choose({ member: null, round: null }));
addEventListener("resize", show);
addEventListener("hashchange", takeToken);

takeToken();
applyTheme();
for (;;) {
  if (!document.hidden || !state) await poll().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, pollMs));
}
