// Shows what the job is doing and what it waits for, and the headline figures.

import { byId, fill, html } from "./dom.js";
import { age, bytes, counted, duration, label, none, peerName, whole, withPeerNames } from "./format.js";
import { latest } from "./series.js";

const maxNamed = 4;

export function showTabs(jobs, current) {
  byId("jobs").hidden = jobs.length < 2;
  const tab = (job) =>
    html("button", { type: "button", "data-key": job.job, "aria-pressed": job === current }, html("span", { class: `dot ${job.state}`, title: job.state }), html("bdi", {}, job.job));
  fill(byId("jobs"), jobs.map(tab));
}

export function showJob(job, members, online) {
  for (const id of ["job-state", "job-round", "download"]) byId(id).hidden = !job;
  const isPrivate = Boolean(job?.secure && !job.trainer && !job.hash);
  byId("job-secure").hidden = !job?.secure;
  byId("job-epsilon").hidden = !job?.epsilon;
  const spent = job?.privacy ? `; spent ${Math.ceil(job.privacy.epsilon * 1000) / 1000}` : "";
  fill(byId("job-epsilon"), job?.epsilon && `ε = ${job.epsilon}, δ = ${job.delta ?? 0}${spent}`);
  const roundless = Boolean(job?.progress && job.round === 0);
  byId("job-private").hidden = !isPrivate;
  fill(byId("job-private"), `This peer ${roundless ? "is no site of this secure job, so it sees none of its results" : "does not train in this secure job, so it sees neither the model nor its metrics"}.`);
  byId("download").hidden ||= isPrivate || roundless;
  // Only a job's end is still true once the peer no longer answers.
  const state = online || job?.state === "finished" ? job?.state : "unknown";
  byId("job").dataset.state = state ?? "";
  fill(byId("job-name"), html("bdi", {}, job?.job ?? "No job yet"));
  fill(byId("waiting"), sentence(job, members));
  const progress = byId("job-progress");
  progress.hidden = !job?.last_round && !roundless;
  const exclusion = (e) => html("li", {}, peerName(e.id), e.cause === "refused" ? " was refused: " : " is out: ", ...withPeerNames(e.reason));
  fill(byId("excluded"), (job?.excluded ?? []).filter((e) => !job.waiting.includes(e.reason)).map(exclusion));
  const trainers = job?.state === "finished" || roundless || !job?.trainers?.length ? [] : members.filter((m) => m.trains);
  const cell = (m) => html("span", { "data-key": m.id, class: m.state, title: `${label(m.id)}: ${m.state}` });
  fill(byId("trainers"), trainers.length > 0 && html("small", { class: "muted" }, "Updates in"), trainers.map(cell));
  const headline = state === "unknown" ? [job?.job, "offline"].filter(Boolean).join(": ") : job && `${job.job}: ${state}${roundless ? "" : `, round ${job.round}`}`;
  document.title = headline ? `${headline} · p2pnode` : "p2pnode";
  if (!job) return;

  byId("job-state").className = `pill ${state}`;
  fill(byId("job-state"), state);
  byId("download").disabled = !online || !job.holders?.length;
  if (roundless) {
    fill(byId("job-round"), `${whole(job.progress.done)} of ${counted(job.progress.total, "step")} done`);
    Object.assign(progress, { max: job.progress.total, value: job.progress.done });
    return;
  }
  fill(byId("job-round"), `${whole(job.round)}${job.last_round ? ` of ${whole(job.last_round)}` : ""} ${job.round === 1 && !job.last_round ? "round" : "rounds"} done`);
  if (job.last_round) Object.assign(progress, { max: job.last_round, value: job.round });
}

function sentence(job, members) {
  if (!job) return ["No member trains or stores a job. To start one, run a peer with ", html("code", {}, "--data FILE"), " or ", html("code", {}, "--job NAME"), "."];
  if (job.progress && job.round === 0) {
    if (job.state === "finished") return "Every step is done, and the sites have the results.";
    const step = html("strong", {}, `Step ${whole(Math.min(job.progress.done + 1, job.progress.total))}`, job.progress.step && [", ", html("bdi", {}, job.progress.step), ","]);
    return [step, ...(job.waiting ? [" waits for ", ...withPeerNames(job.waiting)] : [" is under way"])];
  }
  if (job.state === "finished" && job.holders.length === 0) return "The last round is committed, and only its trainers have the model.";
  if (job.state === "finished") return `The last round is committed, and the model is on ${counted(job.holders.length, "member")}.`;
  const subject = job.holders?.length || job.round > 0 ? `Round ${whole(job.round + 1)} waits for ` : "The job waits for ";
  const moved = job.total > 0 && html("span", { class: "muted" }, ` · ${bytes(job.moved)} of ${bytes(job.total)} moved`);
  return [html("strong", {}, subject), ...(job.waiting ? withPeerNames(job.waiting) : fromOffers(members)), moved];
}

// Where no trainer gives its own sentence, there are only their announcements to go by.
function fromOffers(members) {
  const [late, offered] = ["training", "offered"].map((state) => members.filter((m) => m.state === state));
  if (late.length === 0) return [offered.length > 0 ? "the trainers to sum their updates" : "the trainers"];
  const names = late.slice(0, maxNamed).flatMap((m, i) => [i > 0 && ", ", peerName(m.id)]);
  const more = late.length > maxNamed && ` and ${late.length - maxNamed} more`;
  return [`updates: ${offered.length} of ${offered.length + late.length} trainers have offered, not yet `, ...names, more];
}

const figure = (title, value, ...remarks) => html("div", { class: "card" }, html("dt", {}, title), html("dd", {}, value), html("dd", { class: "muted" }, ...remarks));

// showFigures takes the bytes a second that this peer sends and receives, or null if it
// no longer answers.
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
    const toGo = rate !== null && job.state === "running" && job.last_round > job.round && `about ${age(Math.max(typical * (job.last_round - job.round), 1))} to go`;
    figures.push(figure("Round time", duration(typical), toGo || `median of ${counted(times.length, "round")}`));
  }
  figures.push(figure("This peer's traffic", rate === null ? none : `${bytes(rate)}/s`, `${bytes(state.sent)} out, ${bytes(state.received)} in`));
  fill(byId("figures"), figures);
}
