import { setTimeout as sleep } from "node:timers/promises";
import { ClosedConnectionError, deferred, TimeoutError } from "@nats-io/nats-core";
import { checkDuration, checkOptions, MAX_TIMEOUT } from "../../util/arguments";
import { ensureError } from "../../binding/errors/callback";
import { asError } from "../../binding/errors/status";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import { classify, type JetStreamContext } from "../../client/jetstream/api";
import { within } from "../../util/waiting";
import { healthOf, type WorkerHealth } from "../health";
import { explain, isTransient, persist } from "../persist";
import { warn } from "../warn";
import type { StopResult, Worker, WorkerStats } from "../worker/types";
import { assign } from "./assignment";
import { HEARTBEAT_MS, type Membership } from "./membership";
import type { StreamMonitor } from "./stream-monitor";
import type { Group, GroupHealth } from "./types";

/** `onCreated` gets the worker before any of its handlers runs. */
export type StartWorker = (partition: string, onCreated: (worker: Worker) => void) => Promise<Worker>;

const STOP_TIMEOUT_MS = 30_000;
const MONITOR_MS = 2000;
const WORST_FIRST = ["stalled", "paused", "standby", "running"] as const;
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
  private readonly core: CoreConnection;
  private members = "";
  /** This member's partitions by the last reading of the bucket. */
  private share = new Set<string>();
  /** The partitions that were in its share at the last two readings. Each should have a worker. */
  private assigned: string[] = [];
  private paused = false;
  /** The workers that `start` has created and has yet to return. */
  private readonly created = new Map<string, Worker>();
  /** The kinds of failure since the last good heartbeat. Each is reported once, so a timeout hides no refusal. */
  private readonly failures = new Set<"transient" | "lasting">();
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
    private readonly context: JetStreamContext,
    private readonly partitions: readonly string[],
    private readonly membership: Membership,
    private readonly monitor: StreamMonitor,
    private readonly startWorker: StartWorker,
  ) {
    this.core = context.core;
  }

  /** Resolves when the workers of its first share have started. */
  async join(): Promise<void> {
    this.core.addListener(this);
    void this.checkStream().then(() => this.every(MONITOR_MS, () => this.checkStream()));
    try {
      // The last heartbeat is the second as a member, which starts the workers.
      for (let last = false; !last;) {
        last = this.membership.joined;
        await this.firstHeartbeat();
        if (!last) await sleep(HEARTBEAT_MS, undefined, this.abort);
      }
      void this.every(HEARTBEAT_MS, () => this.heartbeat());
      await Promise.all(this.starting.values());
    } catch (error) {
      this.fail(error instanceof TimeoutError ? explain("cannot join the group", error) : asError(error));
    }
    if (this.shutdown) throw (await this.ended) ?? new ClosedConnectionError();
  }

  assignments(): string[] {
    return this.partitions.filter((name) => this.running.has(name));
  }

  async stop(options?: { timeout?: number | undefined }): Promise<StopResult> {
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

  pause(): void {
    this.paused = true;
    for (const worker of [...this.running.values(), ...this.created.values()]) worker.pause();
  }

  resume(): void {
    this.paused = false;
    for (const worker of [...this.running.values(), ...this.created.values()]) worker.resume();
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  health(): GroupHealth {
    const { core, paused, shutdown } = this;
    const { repartitioned } = this.monitor;
    const partitions = this.assigned.map((name) => [name, this.partitionHealth(name)] as const);
    const own = partitions.map(([, health]) => health);
    const all = [...own, ...[...this.stopping.values()].map((worker) => worker.health())];
    // A worker that has closed by itself leaves its partition unread.
    const states = new Set(own.map(({ state }) => (state === "closed" ? "stalled" : state)));
    if (repartitioned) states.add("stalled");
    if (paused) states.add("paused");
    const health = healthOf(core, {
      ready: !shutdown && !paused && !repartitioned && core.connected && own.every((each) => each.ready),
      state: shutdown ? "closed" : (WORST_FIRST.find((state) => states.has(state)) ?? "standby"),
      inFlight: all.reduce((sum, each) => sum + each.inFlight, 0),
      pending: own.reduce((sum, each) => sum + each.pending, 0),
    });
    const oldest = all.reduce((most, each) => Math.max(most, each.oldest), 0);
    return { ...health, oldest, partitions: Object.fromEntries(partitions) };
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

  private partitionHealth(name: string): WorkerHealth {
    const worker = this.running.get(name);
    if (worker) return worker.health();
    return { ...healthOf(this.core, { ready: false, state: "stalled", inFlight: 0, pending: 0 }), oldest: 0 };
  }

  /** Runs `step`, which must not reject, after each period until the member stops. Runs never overlap. */
  private async every(period: number, step: () => Promise<void>): Promise<void> {
    for (let next = performance.now() + period; ;) {
      await sleep(Math.max(0, next - performance.now()), undefined, this.abort).catch(() => undefined);
      if (this.shutdown) return;
      next = performance.now() + period;
      await step();
    }
  }

  private async checkStream(): Promise<void> {
    await this.monitor.refresh();
    this.membership.checkReplicas(this.monitor.config);
  }

  /** A member must be able to read the bucket, and be allowed to write it. A full account does not keep it out. */
  private async firstHeartbeat(): Promise<void> {
    const { membership } = this;
    const retryIf = (error: unknown): boolean => !this.shutdown && isTransient(error);
    this.rebalance(await persist(this.context, () => membership.read(), retryIf));
    await membership.renew().catch((error: unknown) => {
      if (classify(error) === "forbidden") throw error;
      // A bucket that was just created may not listen yet. The next heartbeat writes again.
      if (!isTransient(error)) this.onHeartbeatFailed(error);
    });
  }

  /** While the bucket cannot be read, nothing changes. While it cannot be written, the member acts on what it reads. */
  private async heartbeat(): Promise<void> {
    try {
      this.rebalance(await this.membership.read());
      await this.membership.renew();
      this.failures.clear();
    } catch (error) {
      this.onHeartbeatFailed(error);
    }
  }

  private onHeartbeatFailed(thrown: unknown): void {
    const error = asError(thrown);
    const kind = isTransient(error) ? "transient" : "lasting";
    if (this.failures.has(kind) || this.shutdown) return;
    this.failures.add(kind);
    if (kind === "transient") warn(this.core.log, error.message);
    else this.core.report(error);
  }

  /** Stops a worker at once, and starts one a heartbeat later, when the previous owner has had time to stop. */
  private rebalance(members: string[]): void {
    if (this.shutdown) return;
    const before = this.share;
    if (this.members !== members.join()) {
      const owners = assign(this.partitions, members);
      this.share = new Set(this.partitions.filter((name) => owners.get(name) === this.membership.id));
      this.members = members.join();
    }
    this.assigned = [...this.share].filter((name) => before.has(name));
    // Running handlers finish, within the worker's own limits. The new owner's worker waits for their messages.
    for (const [name, worker] of this.running)
      if (!this.share.has(name)) void this.release(name, worker, MAX_TIMEOUT);
    for (const name of this.assigned) {
      const busy = this.starting.has(name) || this.running.has(name) || this.stopping.has(name);
      if (!busy) this.starting.set(name, this.acquire(name));
    }
  }

  /** Never rejects. A start that an election or a disconnect has failed is repeated at the next heartbeat. */
  private async acquire(name: string): Promise<void> {
    const onCreated = (worker: Worker): void => {
      this.created.set(name, worker);
      if (this.paused) worker.pause();
    };
    try {
      const worker = await this.startWorker(name, onCreated);
      if (this.paused) worker.pause();
      this.running.set(name, worker);
      void worker.closed().then((error) => this.onWorkerClosed(name, worker, error));
      if (this.shutdown) await this.release(name, worker, STOP_TIMEOUT_MS);
    } catch (error) {
      // A worker that `start` created before it threw would run on, outside the group.
      void this.created.get(name)?.stop();
      if (classify(error) !== "transient") this.fail(ensureError("a group's 'start'", error));
      else if (!this.shutdown)
        warn(this.core.log, `a group could not yet start ${name}: ${asError(error).message}`);
    }
    this.created.delete(name);
    this.starting.delete(name);
  }

  private release(name: string, worker: Worker, timeout: number): Promise<unknown> {
    this.running.delete(name);
    this.stopping.set(name, worker);
    return worker.stop({ timeout });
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

  /** The others need not wait for this member's workers: their own workers wait for the messages that these hold. */
  private leave(): { workers: Worker[]; left: Promise<void> } {
    this.abort.abort();
    for (const [name, worker] of this.running) this.stopping.set(name, worker);
    this.running.clear();
    this.assigned = [];
    return { workers: [...this.stopping.values()], left: this.membership.leave() };
  }
}

function add<T extends { [Key in keyof T]: number }>(left: T, right: T): T {
  const keys = Object.keys(right) as (keyof T)[];
  return Object.fromEntries(keys.map((key) => [key, left[key] + right[key]])) as T;
}
