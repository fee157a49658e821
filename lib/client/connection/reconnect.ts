import { ConnectionError, type Delay, delay, type Server, type ServerInfo } from "@nats-io/nats-core";
import type { PoolServer, ServerPool } from "../compat/server-pool";
import { ensureError } from "../../binding/errors/callback";
import type { FullOptions } from "./options";

export interface Dialer {
  readonly pool: ServerPool;
  readonly info: ServerInfo | undefined;
  /** The last error that a server sent, unless it was about permissions. */
  readonly serverError: Error | undefined;
  /** Resolves with the failure, if there is one. */
  dial(server: PoolServer): Promise<Error | undefined>;
}

/** When each server was last dialled. Its `lastConnect` is a date for users, which a change of the clock can move. */
const dialledAt = new WeakMap<Server, number>();

/** Chooses which server to dial and when, by the rules of nats.js. */
export class ReconnectLoop {
  /** The server that was chosen last. */
  server: PoolServer;
  private connectedOnce = false;
  private failedDials = 0;
  private stopped = false;
  private pause: Delay | undefined;

  constructor(
    private readonly options: FullOptions,
    private readonly dialer: Dialer,
  ) {
    this.server = dialer.pool.current;
  }

  /** Resolves once a server has accepted the connection. Rejects when none is left to try, or after `stop()`. */
  async run(): Promise<void> {
    const { options, dialer } = this;
    let failure: Error | undefined;
    for (;;) {
      const interval = this.interval();
      const next = this.stopped ? undefined : dialer.pool.next();
      if (!next) throw failure ?? dialer.serverError ?? new ConnectionError("connection refused");
      this.server = next;
      const wait = (dialledAt.get(next) ?? -Infinity) + interval - performance.now();
      if (wait > 0) {
        await (this.pause = delay(Math.ceil(wait)));
        continue;
      }

      const extraWait = this.askHandler();
      if (extraWait > 0) await (this.pause = delay(extraWait));
      const { server } = this;
      server.lastConnect = Date.now();
      dialledAt.set(server, performance.now());
      failure = await dialer.dial(server);
      if (!failure) return;
      if (!this.connectedOnce && options.waitOnFirstConnect) continue;
      const limit = options.maxReconnectAttempts || 0;
      const exhausted = ++server.reconnects >= limit && limit !== -1;
      if (exhausted || !this.connectedOnce) dialer.pool.removeCurrent();
    }
  }

  /** Whether to go on after one address has failed. Throws what `waitOnFirstConnect` throws. */
  goesOnAfter(server: Server, error: Error): boolean {
    const decide = this.options.waitOnFirstConnect;
    if (this.connectedOnce || this.stopped || typeof decide !== "function") return true;
    try {
      this.stopped = !decide({ server: server.listen, error, attempts: ++this.failedDials });
      return !this.stopped;
    } catch (thrown) {
      this.stopped = true;
      throw ensureError("waitOnFirstConnect", thrown);
    }
  }

  private interval(): number {
    try {
      return this.options.reconnectDelayHandler();
    } catch (thrown) {
      throw ensureError("reconnectDelayHandler", thrown);
    }
  }

  onConnected(): void {
    this.connectedOnce = this.server.didConnect = true;
    this.server.reconnects = 0;
  }

  /** No further server is dialled. */
  stop(): void {
    this.stopped = true;
    this.pause?.cancel();
  }

  /** Lets `reconnectToServer` choose another server. Returns the milliseconds that it asks to wait. */
  private askHandler(): number {
    const { pool, info } = this.dialer;
    if (!this.options.reconnectToServer) return 0;
    try {
      const answer = this.options.reconnectToServer(pool.list(true), info ?? null);
      const { server, delay } = isDelayed(answer) ? answer : { server: answer, delay: 0 };
      const chosen = server === null ? this.server : pool.select(server);
      if (!chosen) throw new Error("returned server is not in the pool");
      this.server = chosen;
      return Number.isFinite(delay) ? Math.floor(delay) : 0;
    } catch (thrown) {
      const cause = ensureError("reconnectToServer", thrown);
      throw new ConnectionError(`client option reconnectToServer handler failed: ${cause.message}`, {
        cause,
      });
    }
  }
}

function isDelayed(answer: unknown): answer is { server: Server | null; delay: number } {
  return typeof answer === "object" && answer !== null && "server" in answer && "delay" in answer;
}
