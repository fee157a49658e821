import { setTimeout as sleep } from "node:timers/promises";
import { ClosedConnectionError, deferred } from "@nats-io/nats-core";
import { checkDuration, checkOptions } from "../../util/arguments";
import { ensureError } from "../../binding/errors/callback";
import { asError } from "../../binding/errors/status";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import { classify } from "../../client/jetstream/api";
import { within } from "../../util/waiting";
import { healthOf, type WorkerHealth } from "../health";
import type { StopResult, Worker, WorkerStats } from "../worker/types";
import { assign } from "./assignment";
import { HEARTBEAT_MS, type Membership } from "./membership";
import type { Group } from "./types";
import { warn } from "../warn";

const STOP_TIMEOUT_MS = 30_000;
const NO_STATS = {
  completed: 0,
  failed: 0,
  retried: 0,
  postponed: 0,
  deadLettered: 0,
  terminated: 0,
  handedBack: 0,
  waiting: 0,
  inFlight: 0,
};

/**
 * Runs a worker for each partition in this member's share. Members may disagree about the shares for a moment, which
 * is harmless: the workers keep order by themselves.
 */
export class Member implements Group, ConnectionListener {
  private members = "";
  private share = new Set<string>();
  /** By partition. A partition is in one of these at most. */
  private readonly starting = new Map<string, Promise<void>>();
  private readonly running = new Map<string, Worker>();
  private readonly stopping = new Map<string, Worker>();
  /** The counts of the workers that have ended. */
  private past: WorkerStats = NO_STATS;
  private readonly abort = new AbortController();
  /** Set when a stop begins: the workers that it covers, and its promise to tell the other members. */
  private shutdown: { workers: Worker[]; left: Promise<void> } | undefined;
  private failure: Error | undefined;
  private readonly ended = deferred<void | Error>();

  constructor(
    private readonly core: CoreConnection,
    private readonly partitions: readonly string[],
    private readonly membership: Membership,
    private readonly startWorker: (partition: string) => Promise<Worker>,
  ) {}

  /** Resolves when the workers of its first share have started. `persist` retries what an election interrupts. */
  async join(persist: (attempt: () => Promise<void>) => Promise<void>): Promise<void> {
    this.core.addListener(this);
    try {
      await persist(() => this.rebalance());
      await sleep(HEARTBEAT_MS, undefined, this.abort);
      await persist(() => this.rebalance());
      void this.follow();
      await Promise.all(this.starting.values());
    } catch (error) {
      this.fail(asError(error));
    }
    if (this.shutdown) throw (await this.ended) ?? new ClosedConnectionError();
  }

  assignments(): string[] {
    return this.partitions.filter((name) => this.running.has(name));
  }

  async stop(options?: { timeout?: number }): Promise<StopResult> {
    const timeout = checkDuration("timeout", checkOptions("options", options).timeout ?? STOP_TIMEOUT_MS);
    const { workers, left } = (this.shutdown ??= this.leave());
    const results = Promise.all(workers.map((worker) => worker.stop({ timeout })));
    const started = within(Promise.all(this.starting.values()), performance.now() + timeout);
    void Promise.all([left, started, ...workers.map((worker) => worker.closed())]).then(() => {
      this.core.removeListener(this);
      this.ended.resolve(this.failure);
    });
    const total = (await results).reduce(add, { completed: 0, returned: 0, aborted: 0 });
    await Promise.all([left, started]);
    return total;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  health(): WorkerHealth {
    const own = [...this.running.values()].map((worker) => worker.health());
    const all = [...own, ...[...this.stopping.values()].map((worker) => worker.health())];
    const state = (["stalled", "running", "paused"] as const).find((name) =>
      own.some((each) => each.state === name),
    );
    const health = {
      ready: !this.shutdown && this.core.connected && own.every((each) => each.ready),
      state: this.shutdown ? ("closed" as const) : (state ?? ("standby" as const)),
      inFlight: all.reduce((sum, each) => sum + each.inFlight, 0),
      pending: own.reduce((sum, each) => sum + each.pending, 0),
    };
    return { ...healthOf(this.core, health), oldest: Math.max(0, ...all.map((each) => each.oldest)) };
  }

  stats(): WorkerStats {
    const workers = [...this.running.values(), ...this.stopping.values()];
    return workers.map((worker) => worker.stats()).reduce(add, { ...this.past });
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> {
    return this.stop({ timeout: Math.max(0, deadline - performance.now()) });
  }

  onClose(): void {
    void this.stop({ timeout: 0 });
  }

  /** While the bucket cannot be read, nothing changes. The first failure in a row is reported. */
  private async follow(): Promise<void> {
    for (let failed = false, next = performance.now() + HEARTBEAT_MS; !this.shutdown;) {
      try {
        await sleep(Math.max(0, next - performance.now()), undefined, this.abort);
        next = performance.now() + HEARTBEAT_MS;
        await this.rebalance();
        failed = false;
      } catch (error) {
        if (failed || this.shutdown) continue;
        failed = true;
        if (classify(error) !== "transient") this.core.report(asError(error));
        else warn(this.core.log, `a group cannot reach its bucket: ${asError(error).message}`);
      }
    }
  }

  /** It stops a worker at once, and starts one a heartbeat later, when the previous owner has had time to stop. */
  private async rebalance(): Promise<void> {
    const members = await this.membership.heartbeat();
    if (this.shutdown) return;
    const before = this.share;
    if (this.members !== members.join()) {
      const owners = assign(this.partitions, members);
      this.share = new Set(this.partitions.filter((name) => owners.get(name) === this.membership.id));
      this.members = members.join();
    }
    for (const [name, worker] of this.running) if (!this.share.has(name)) void this.release(name, worker);
    for (const name of before) {
      const busy = this.starting.has(name) || this.running.has(name) || this.stopping.has(name);
      if (this.share.has(name) && !busy) this.starting.set(name, this.acquire(name));
    }
  }

  /** Never rejects. A start that an election or a disconnect has failed is repeated at the next heartbeat. */
  private async acquire(name: string): Promise<void> {
    try {
      const worker = await this.startWorker(name);
      this.running.set(name, worker);
      void worker.closed().then((error) => this.onWorkerClosed(name, worker, error));
      if (this.shutdown) await this.release(name, worker);
    } catch (error) {
      if (classify(error) !== "transient") this.fail(ensureError("a group's 'start'", error));
      else warn(this.core.log, `a group could not yet start ${name}: ${asError(error).message}`);
    }
    this.starting.delete(name);
  }

  private release(name: string, worker: Worker): Promise<unknown> {
    this.running.delete(name);
    this.stopping.set(name, worker);
    return worker.stop();
  }

  /** A worker that the group did not stop takes the group with it, so that another member gets its partition. */
  private onWorkerClosed(name: string, worker: Worker, error: void | Error): void {
    this.past = add(this.past, { ...worker.stats(), waiting: 0, inFlight: 0 });
    this.stopping.delete(name);
    if (error) this.failure ??= error;
    if (this.running.delete(name) || error) void this.stop();
  }

  private fail(error: Error): void {
    if (!this.shutdown) this.failure = error;
    void this.stop();
  }

  /** The others need not wait for this member's workers: their own wait for whatever those still hold. */
  private leave(): { workers: Worker[]; left: Promise<void> } {
    this.abort.abort();
    for (const [name, worker] of this.running) this.stopping.set(name, worker);
    this.running.clear();
    return { workers: [...this.stopping.values()], left: this.membership.leave() };
  }
}

function add<T extends { [Key in keyof T]: number }>(left: T, right: T): T {
  const keys = Object.keys(right) as (keyof T)[];
  return Object.fromEntries(keys.map((key) => [key, left[key] + right[key]])) as T;
}
