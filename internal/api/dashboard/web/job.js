// Shows what the job is doing and what it waits for, and the headline figures.

import { byId, fill, html } from "./dom.js";
import { age, bytes, counted, duration, label, peerName, whole, withPeerNames } from "./format.js";
import { latest } from "./series.js";

const maxNamed = 4;

export function showTabs(jobs, current) {
  byId("jobs").hidden = jobs.length < 2;
  const tab = (job) =>
    html("button", { type: "button", "data-key": job.job, "aria-pressed": job === current }, html("span", { class: `dot ${job.state}`, title: job.state }), html("bdi", {}, job.job));
  fill(byId("jobs"), jobs.map(tab));
}

export function showJob(job, members) {
  for (const id of ["job-state", "job-round", "download"]) byId(id).hidden = !job;
  const isPrivate = Boolean(job?.secure && !job.trainer && !job.hash);
  byId("job-secure").hidden = !job?.secure;
  byId("job-private").hidden = !isPrivate;
  byId("download").hidden ||= isPrivate;
  byId("job").dataset.state = job?.state ?? "";
  fill(byId("job-name"), html("bdi", {}, job?.job ?? "No job yet"));
  fill(byId("waiting"), sentence(job, members));
  const progress = byId("job-progress");
  progress.hidden = !job?.last_round;
  const trainers = job?.state === "finished" ? [] : members.filter((m) => m.trains);
  const cell = (m) => html("span", { "data-key": m.id, class: m.state, title: `${label(m.id)}: ${m.state}` });
  fill(byId("trainers"), trainers.length > 0 && html("small", { class: "muted" }, "Updates in"), trainers.map(cell));
  document.title = job ? `${job.job}: ${job.state}, round ${job.round} · p2pnode` : "p2pnode";
  if (!job) return;

  byId("job-state").className = `pill ${job.state}`;
  fill(byId("job-state"), job.state);
  fill(byId("job-round"), `${whole(job.round)}${job.last_round ? ` of ${whole(job.last_round)}` : ""} ${job.round === 1 && !job.last_round ? "round" : "rounds"} done`);
  if (job.last_round) Object.assign(progress, { max: job.last_round, value: job.round });
  byId("download").disabled = !job.holders?.length;
}

function sentence(job, members) {
  if (!job) return ["No member trains or stores a job. To start one, run a peer with ", html("code", {}, "--data FILE"), " or ", html("code", {}, "--job NAME"), "."];
  if (job.state === "finished" && job.holders.length === 0) return "The last round is committed, and only its trainers have the model.";
  if (job.state === "finished") return `The last round is committed, and the model is on ${counted(job.holders.length, "member")}.`;
  const subject = job.holders?.length ? `Round ${whole(job.round + 1)} waits for ` : "The job waits for ";
  const moved = job.total > 0 && html("span", { class: "muted" }, ` · ${bytes(job.moved)} of ${bytes(job.total)} moved`);
  return [html("strong", {}, subject), ...(job.waiting ? withPeerNames(job.waiting) : fromOffers(members)), moved];
}

// A peer that does not train has only the trainers' announcements to go by.
function fromOffers(members) {
  const [late, offered] = ["training", "offered"].map((state) => members.filter((m) => m.state === state));
  if (late.length === 0) return [offered.length > 0 ? "the trainers to sum their updates" : "the trainers"];
  const names = late.slice(0, maxNamed).flatMap((m, i) => [i > 0 && ", ", peerName(m.id)]);
  const more = late.length > maxNamed && ` and ${late.length - maxNamed} more`;
  return [`updates: ${offered.length} of ${offered.length + late.length} trainers have offered, not yet `, ...names, more];
}

const figure = (title, value, ...remarks) => html("div", { class: "card" }, html("dt", {}, title), html("dd", {}, value), html("dd", { class: "muted" }, ...remarks));

// showFigures takes the bytes a second that this peer sends and receives.
export function showFigures(state, job, members, { metrics, time }, rate) {
  const count = (what) => members.filter((m) => m.state === what).length;
  const [failed, left] = [count("failed"), count("left")];
  const figures = [
    figure(
      "Members",
      whole(state.members.length),
      failed > 0 && html("span", { class: "error" }, `${failed} failed, `),
      left > 0 && `${left} left, `,
      job?.trainers?.length ? counted(job.trainers.length, "trainer") : counted(members.find((m) => m.self).neighbors.length, "neighbor"),
    ),
  ];
  for (const series of metrics.slice(0, 2)) {
    figures.push(figure(series.title, series.format(latest(series)), `from ${series.format(series.values.find((v) => v !== null))}`));
  }
  const times = time.values.filter((v) => v !== null).slice(-9).sort((a, b) => a - b);
  if (times.length > 0) {
    const typical = times[times.length >> 1];
    const toGo = job.state === "running" && job.last_round > job.round && `about ${age(Math.max(typical * (job.last_round - job.round), 1))} to go`;
    figures.push(figure("Round time", duration(typical), toGo || `median of ${counted(times.length, "round")}`));
  }
  figures.push(figure("This peer's traffic", `${bytes(rate)}/s`, `${bytes(state.sent)} out, ${bytes(state.received)} in`));
  fill(byId("figures"), figures);
}
