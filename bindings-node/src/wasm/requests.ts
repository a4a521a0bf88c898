// Runs the engine's scripts: one pipeline for each connection, and one WAIT for each pipeline.

import { messageOf, warn } from "../runtime";
import type { Engine, Fate } from "./glue";
import { Broken } from "./link";
import type { Facts, Server } from "./server";
import type { Servers } from "./servers";
import type { Address } from "./transport";

/** After this many redirections and reloads the engine gets the error, and backs off. */
const MAX_DETOURS = 4;

/** A request on its way. Each detour follows a reply which says that the script did not run. */
export interface Job {
  type: "send";
  id: number;
  sha1: string;
  keyCount: number;
  words: [string, ...string[]];
  isWatchdog: boolean;
  needsReplicas: boolean;
  unansweredSince: number | null;
  detours?: number;
  withSource?: boolean;
  /** The node that an ASK named. */
  asked?: Address | undefined;
}

interface Batch {
  isWatchdog: boolean;
  required: number;
  jobs: Job[];
}

export class Requests {
  /** A small number for each primary that has been seen. */
  readonly #primaries = new Map<string, number>();
  #demotions = 0;
  readonly #warnings = new Set<string>();

  /** `onAnswer` is called after the engine has been given replies. */
  constructor(
    readonly engine: Engine,
    readonly servers: Servers,
    readonly replicaTimeoutMs: number,
    readonly onAnswer: () => void,
  ) {}

  async dispatch(jobs: Job[]): Promise<void> {
    try {
      await this.servers.ready();
    } catch (error) {
      return this.#fail(jobs, "unsent", messageOf(error));
    }
    for (const job of jobs) this.#replaceIfSilent(job);
    const byServer = new Map<Server, Job[]>();
    for (const job of jobs) {
      const server = this.#serverOf(job);
      if (!byServer.get(server)?.push(job)) byServer.set(server, [job]);
    }
    for (const [server, jobs] of byServer) void this.#sendTo(server, jobs);
  }

  #serverOf(job: Job): Server {
    return this.servers.at(job.asked ?? this.servers.ownerOf(job.words[0]));
  }

  #replaceIfSilent(job: Job): void {
    const since = job.unansweredSince;
    if (since === null) return;
    const server = this.#serverOf(job);
    if (server.links.some((link) => link.isSilentSince(since))) server.close("no reply in time");
  }

  async #sendTo(server: Server, jobs: Job[]): Promise<void> {
    let facts: Facts | undefined;
    try {
      if (jobs.some((job) => job.needsReplicas)) facts = await server.facts();
    } catch (error) {
      return this.#fail(jobs, "unsent", messageOf(error));
    }
    if (facts) this.#warnOfRisks(facts);

    const primary = facts ? this.#primaryOf(server, facts) : 0;
    const batches: Batch[] = [];
    for (const job of jobs) {
      const { isWatchdog } = job;
      const required = this.engine.required(job.id, primary, facts?.allowsWait ? facts.replicas : 0);
      const batch = batches.find((each) => each.isWatchdog === isWatchdog && each.required === required);
      if (!batch?.jobs.push(job)) batches.push({ isWatchdog, required, jobs: [job] });
    }
    for (const batch of batches) void this.#run(server, batch, primary, facts?.allowsWait ?? true);
  }

  async #run(server: Server, batch: Batch, primary: number, allowsWait: boolean): Promise<void> {
    const { isWatchdog, required, jobs } = batch;
    const commands = jobs.flatMap((job) => this.#commandsOf(job));
    if (required > 0) commands.push(["WAIT", `${required}`, `${Math.ceil(this.replicaTimeoutMs)}`]);
    const lane = isWatchdog ? "watchdog" : "caller";
    let replies: unknown[];
    try {
      replies = await server.send(required > 0 ? `${lane} waits` : lane, commands);
    } catch (error) {
      return this.#fail(jobs, error instanceof Broken ? error.fate : "unanswered", messageOf(error));
    }

    const waited = required > 0 ? replies.pop() : 0;
    const count = Number(waited) || 0;
    if (count < required) this.servers.rediscover();
    const detoured: Job[] = [];
    let index = 0;
    for (const job of jobs) {
      if (job.asked) index++;
      const reply = replies[index++];
      if (reply instanceof Error) {
        const fate = this.#readError(server, job, reply.message);
        if (fate) this.engine.fail(job.id, fate, reply.message);
        else detoured.push(job);
      } else if (typeof reply !== "string") {
        this.engine.fail(
          job.id,
          "unanswered",
          `the transport gave a reply of type ${typeof reply}, not text`,
        );
      } else if (waited instanceof Error) {
        // A demotion ends a WAIT too, and passes.
        const fate = allowsWait || waited.message.includes("replica") ? "refused" : "hopeless";
        this.engine.fail(job.id, fate, `replicas cannot be checked, as WAIT failed: ${waited.message}`);
      } else {
        this.engine.reply(job.id, reply, primary, required, count);
      }
    }
    this.onAnswer();
    if (detoured.length > 0) await this.dispatch(detoured);
  }

  #commandsOf(job: Job): string[][] {
    const script = job.withSource ? ["EVAL", this.engine.source(job.id)] : ["EVALSHA", job.sha1];
    const command = [...script, `${job.keyCount}`, ...job.words];
    return job.asked ? [["ASKING"], command] : [command];
  }

  /** Gives the request's fate, or nothing after preparing it for another try. */
  #readError(server: Server, job: Job, error: string): Fate | undefined {
    const [, code, slot, host, port] = /^(MOVED|ASK) (\d+) (.*):(\d+)$/.exec(error) ?? [];
    job.unansweredSince = null;
    if (code) {
      if (!server.address) return "hopeless";
      const node = { host: host || server.address.host, port: Number(port) };
      job.asked = code === "ASK" ? node : undefined;
      if (code === "MOVED") this.servers.noteMoved(Number(slot), node);
    } else if (error.startsWith("NOSCRIPT")) {
      job.withSource = true;
    } else if (/^(TRYAGAIN|CLUSTERDOWN)/.test(error)) {
      this.servers.rediscover();
      return "unsent";
    } else {
      if (/READONLY|^MASTERDOWN/.test(error)) {
        this.#demotions++;
        server.close(error);
      }
      return "refused";
    }
    job.detours = (job.detours ?? 0) + 1;
    return job.detours > MAX_DETOURS ? "unsent" : undefined;
  }

  /** A promotion changes the replication id. Where that is hidden, a demotion that was seen stands in for it. */
  #primaryOf({ address }: Server, { replicationId }: Facts): number {
    const identity = `${address?.host}:${address?.port} ${replicationId || this.#demotions}`;
    const number = this.#primaries.get(identity) ?? this.#primaries.size;
    this.#primaries.set(identity, number);
    return number;
  }

  #warnOfRisks({ evictionPolicy = "noeviction", replicas, allowsWait }: Facts): void {
    if (evictionPolicy !== "noeviction") {
      this.#warnOnce(
        `Redis has the eviction policy ${JSON.stringify(evictionPolicy)}, so it may drop a held lock when ` +
          "memory runs short; set maxmemory-policy to noeviction",
      );
    }
    if (replicas > 0 && !allowsWait) {
      this.#warnOnce(
        "Redis has replicas but refuses WAIT, so a failover may lose a held lock; " +
          "allow WAIT, or set replicas to 0 to accept that",
      );
    }
  }

  #warnOnce(warning: string): void {
    if (!this.#warnings.has(warning)) warn(warning);
    this.#warnings.add(warning);
  }

  #fail(jobs: Job[], fate: Fate, cause: string): void {
    for (const job of jobs) this.engine.fail(job.id, fate, cause);
    this.onAnswer();
  }
}
