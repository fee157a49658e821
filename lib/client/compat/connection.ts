import type { Msg, Subscription } from "@nats-io/nats-core";
import { NatsConnectionImpl } from "@nats-io/nats-core/internal";
import { parseSemVer, type ServerFeatures } from "./core";

interface CloseListener {
  connectionClosedCallback?(error: Error | void): void;
}

interface Backing {
  readonly options: object;
  readonly features: ServerFeatures;
  readonly closed: Promise<void | Error>;
  checkCanSubscribe(subject: string): void;
}

/** The undocumented members of nats.js's connection. @nats-io/jetstream, kv and obj use them. */
export abstract class ConnectionInternals {
  abstract readonly info: { version: string } | undefined;
  readonly options: object;
  readonly features: ServerFeatures;
  private readonly closeListeners = new Set<CloseListener>();

  constructor(private readonly backing: Backing) {
    this.options = backing.options;
    this.features = backing.features;
    void backing.closed.then((error) => {
      for (const listener of this.closeListeners) {
        try {
          listener.connectionClosedCallback?.(error);
        } catch {
          // Ignored, as in nats.js.
        }
      }
    });
  }

  abstract request(subject: string): Promise<Msg>;

  getServerVersion(): ReturnType<typeof parseSemVer> | undefined {
    return this.info && parseSemVer(this.info.version);
  }

  _resub(subscription: Subscription & { moveTo(subject: string): void }, subject: string): void {
    this.backing.checkCanSubscribe(subject);
    subscription.moveTo(subject);
  }

  addCloseListener(listener: CloseListener): void {
    this.closeListeners.add(listener);
  }

  removeCloseListener(listener: CloseListener): void {
    this.closeListeners.delete(listener);
  }

  /** What the server knows of this connection's user. */
  async context(): Promise<unknown> {
    const reply = await this.request("$SYS.REQ.USER.INFO");
    return reply.json((key, value: unknown) => (key === "time" ? new Date(value as string) : value));
  }
}

// For `instanceof` alone: a connection defines every public member itself.
Object.setPrototypeOf(ConnectionInternals.prototype, NatsConnectionImpl.prototype);
