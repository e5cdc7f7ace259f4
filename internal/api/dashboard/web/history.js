// Keeps one job's rounds up to date.

import { ask } from "./peer.js";

const maxRounds = 1000;
// The newest rounds are asked for again, since their costs and evaluations come late.
const overlap = 3;

export class History {
  rounds = [];
  error = "";
  #id;
  #seen;
  #asks = 0;
  #notBefore = 0;
  #fetching;

  constructor(name) {
    this.name = name;
  }

  // follow fetches what the job's status shows to be new, and returns whether
  // anything may have changed.
  async follow(job) {
    const version = `${job.round} ${job.hash} ${job.evaluations} ${job.state === "finished"}`;
    if (version !== this.#seen) [this.#seen, this.#asks] = [version, 2];
    if (job.round === 0) this.rounds = [];
    if (job.round === 0 || this.#asks === 0 || performance.now() < this.#notBefore) return false;

    const began = performance.now();
    this.#notBefore = Infinity;
    this.#asks--;
    try {
      await (this.#fetching = this.#fetch());
      this.error = "";
    } catch (error) {
      this.#asks++;
      this.error = error.code ? error.message : "";
    }
    // A peer that stores nothing downloads the history for each request, so a
    // slow answer earns a long pause.
    const took = performance.now() - began;
    this.#notBefore = began + Math.min(Math.max(6 * took, 1000), took + 30_000);
    return true;
  }

  // complete is follow with no pause, for a peer that will not answer again.
  async complete(job) {
    await this.#fetching?.catch(() => {});
    [this.#seen, this.#notBefore] = [null, 0];
    await this.follow(job);
  }

  async #fetch() {
    const at = Math.max(this.rounds.length - overlap, 0);
    const known = this.rounds[at];
    const reply = await ask("GET", "rounds", { job: this.name, from: known?.round ?? 0 }, 60);
    if (known && (reply.job_id !== this.#id || reply.rounds[0]?.hash !== known.hash)) {
      // Another history has won a fork, or the name has started afresh.
      this.rounds = [];
      return this.#fetch();
    }
    this.#id = reply.job_id;
    const fresh = reply.rounds.map((round) => ({
      ...round,
      metrics: new Map([
        ...Object.entries(round.metrics ?? {}),
        ...Object.entries(round.evaluation ?? {}).map(([name, value]) => [`evaluated ${name}`, value]),
      ]),
      contributors: new Map(round.contributors.map(([i, samples]) => [reply.peers[i], samples])),
    }));
    this.rounds = [...this.rounds.slice(0, at), ...fresh].slice(-maxRounds);
  }
}
