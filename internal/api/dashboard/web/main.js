// Asks the peer for its state once a second, and has each part show it.

import { showCharts } from "./charts.js";
import { byId, fill, html, onPick, withArrows } from "./dom.js";
import { age, peerName, setNames } from "./format.js";
import { showGraph } from "./graph.js";
import { History } from "./history.js";
import { showFigures, showJob, showTabs } from "./job.js";
import { membersOf, showChanges, showMembers } from "./members.js";
import { ask, pickedJob, pickJob, remember, remembered, takeToken } from "./peer.js";
import { showRounds } from "./rounds.js";
import { seriesOf } from "./series.js";

const pollMs = 1000;
const patienceSeconds = 10;
const roundsAPage = 50;
const errorSeconds = 10;
// page tells the peer which page has had its last look.
const page = crypto.getRandomValues(new Uint32Array(2)).join("-");

let state; // the peer's last answer
let rate = 0;
let history = new History();
// What the reader has chosen, and what came of it.
const view = { job: pickedJob(), member: null, round: null, limit: roundsAPage, downloading: false, error: "" };
let errorTimer;
let wereActive = new Set();

const isActive = (job) => job.state !== "finished" && job.trainers?.length > 0;

// With no tab picked, the page stays on its job, unless that is over and another starts.
function currentJob() {
  const { jobs } = state;
  const named = (name) => jobs.find((job) => job.job === name);
  const rank = (job) => [job.trainer && isActive(job), isActive(job) && job.state !== "waiting", isActive(job), job.state === "finished", true].indexOf(true);
  const [best] = jobs.toSorted((a, b) => rank(a) - rank(b));
  const shown = named(history.name);
  const started = jobs.find((job) => isActive(job) && !wereActive.has(job.job));
  wereActive = new Set(jobs.filter(isActive).map((job) => job.job));
  return named(view.job) ?? (shown && (isActive(shown) ? shown : (started ?? shown))) ?? best;
}

function show() {
  if (!state) return;
  const job = currentJob();
  if (job?.job !== history.name) {
    history = new History(job?.job);
    Object.assign(view, { round: null, limit: roundsAPage, error: "" });
  }
  const online = document.body.dataset.connection === "live";
  if (job && online) history.follow(job).then((changed) => changed && show());
  // The history comes after the state, and may be ahead of it.
  const rounds = history.rounds.filter((r) => r.round <= job.round);
  const [members, series] = [membersOf(state, job), seriesOf(rounds)];

  byId("main").hidden = false;
  fill(byId("self"), "peer ", peerName(state.self), html("span", { class: "wide", title: state.version }, ` · up ${age(state.uptime)}`));
  showTabs(state.jobs, job);
  showJob(job, members, online);
  showFigures(state, job, members, series, online ? rate : null);
  showCharts(rounds, series);
  showRounds(rounds, series, { self: state.self, picked: view.round, limit: view.limit });
  showMembers(members, rounds, view.member);
  showGraph(members, view.member);
  showChanges(state.changes, members);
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
  show();
}

async function poll() {
  const command = html("code", {}, "p2pnode dashboard");
  let next;
  try {
    next = await ask("GET", "state", { page }, patienceSeconds);
  } catch (error) {
    if (error.code === "unauthorized") return showConnection("locked", "This page lacks the peer's token, which is new at each start. Open the whole URL that ", command, " prints.");
    if (state?.closing) return showConnection("stopped", "The peer has stopped, and this is how it ended. If it runs again, ", command, " prints its new URL.");
    return showConnection("offline", "The peer does not answer, so this is the last that it said. If it has restarted, ", command, " prints its new URL.");
  }
  const traffic = (s) => s.sent + s.received;
  rate = state && next.uptime > state.uptime ? Math.max(traffic(next) - traffic(state), 0) / (next.uptime - state.uptime) : 0;
  state = next;
  setNames(state.names);
  showConnection("live");
  if (state.closing) await lastLook();
}

// lastLook fetches the last rounds from a peer that waits only for that.
async function lastLook() {
  const job = currentJob();
  if (job) await history.complete(job);
  show();
  await ask("POST", "seen", { page }).catch(() => {}); // it may stop before it answers
}

async function download() {
  if (view.downloading) return;
  clearTimeout(errorTimer);
  choose({ downloading: true, error: "" });
  try {
    const { url } = await ask("POST", "download", { job: history.name });
    html("a", { href: url, download: "" }).click();
  } catch (error) {
    view.error = `Cannot download the model: ${error.message}`;
    errorTimer = setTimeout(() => choose({ error: "" }), 1000 * errorSeconds);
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
byId("older").addEventListener("click", () => {
  choose({ limit: view.limit + 4 * roundsAPage });
  if (byId("older").hidden) byId("rounds").lastChild.querySelector("button").focus();
});
onPick(byId("jobs"), (job) => {
  pickJob(job);
  choose({ job });
});

// A key leaves the page where it is, or the focus could go off screen.
const reveal = (detail, byPointer) => byPointer && detail.scrollIntoView({ block: "nearest" });

onPick(byId("rounds"), (round, byPointer) => {
  choose({ round: round === view.round ? null : round });
  reveal(byId("round-detail"), byPointer && view.round);
});
for (const id of ["members", "nodes", "trainers"]) {
  onPick(byId(id), (member, byPointer) => {
    byId(id).closest(".card").append(byId("member-detail"));
    choose({ member: member === view.member ? null : member });
    reveal(byId("member-detail"), byPointer);
  });
}
for (const id of ["members", "rounds"]) withArrows(byId(id));
addEventListener("keydown", (event) => event.key === "Escape" && choose({ member: null, round: null, error: "" }));
addEventListener("resize", show);
addEventListener("hashchange", takeToken);

takeToken();
applyTheme();
for (;;) {
  if (!document.hidden || !state) await poll().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, pollMs));
}
