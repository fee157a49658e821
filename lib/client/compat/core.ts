// What this package uses of @nats-io/nats-core beyond its public interface. test/client/compat checks each assumption.
import type { ConnectionOptions } from "@nats-io/nats-core";
import { Features, parseOptions, QueuedIteratorImpl, SubscriptionImpl } from "@nats-io/nats-core/internal";

export { parseSemVer } from "@nats-io/nats-core/internal";

/** What the server's version supports. */
export type ServerFeatures = Features;

export function noFeatures(): ServerFeatures {
  return new Features({ major: 0, minor: 0, micro: 0 });
}

/** The options of nats.js once it has filled in its defaults. */
export interface OfficialDefaults extends ConnectionOptions {
  servers: string[];
  reconnectDelayHandler: () => number;
}

/** nats.js's defaults and checks. Its check of `resolve` asks a global transport, which this package lacks. */
export function withOfficialDefaults(options: ConnectionOptions): OfficialDefaults {
  const full = parseOptions({ ...options, resolve: false }) as OfficialDefaults;
  return Object.assign(full, { resolve: options.resolve ?? true });
}

/** Makes instances of a class pass `instanceof SubscriptionImpl`. The class defines every public member itself. */
export function passAsSubscription(type: { prototype: object }): void {
  Object.setPrototypeOf(type.prototype, SubscriptionImpl.prototype);
}

/** The iterator that nats.js gives for statuses and replies. @nats-io/jetstream calls `stop()` on the former. */
export class OfficialQueue<T> extends QueuedIteratorImpl<T> {
  /** `onEnd` is called after the queue has ended, or its reader has left. */
  constructor(onEnd: () => void) {
    super();
    void this.iterClosed.then(onEnd);
  }

  /** The reader gets what waits, then the end or the error. `stop()` would drop what came while it was busy. */
  end(error?: Error): void {
    this.push(() => this.stop(error));
  }
}
