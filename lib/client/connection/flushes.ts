import { ClosedConnectionError, type Deferred, deferred, RequestError } from "@nats-io/nats-core";
import type { NativeBridge } from "../../binding/native-bridge";
import type { CoreConnection } from "./core";

/** The flushes of one connection that wait for their PONG. */
export class Flushes {
  private readonly pending = new Map<number, Deferred<void>>();

  constructor(
    private readonly core: CoreConnection,
    private readonly bridge: NativeBridge,
  ) {}

  start(flushed: Deferred<void> = deferred()): Promise<void> {
    const { connected, ackKeeper } = this.core;
    // Held acks go out some time after the reconnect, and the flush must follow them.
    const earlier = connected || !ackKeeper ? ackKeeper?.released() : this.roundTrip();
    if (!earlier) return this.roundTrip(flushed);
    earlier.then(
      () => {
        void this.start(flushed);
        if (!this.core.writable) this.failAll();
      },
      (error: Error) => this.fail(flushed, error),
    );
    return flushed;
  }

  failAll(): void {
    for (const [call, flushed] of this.pending) {
      this.bridge.forget(call);
      this.fail(
        flushed,
        this.core.isClosed() ? new ClosedConnectionError() : new RequestError("connection disconnected"),
      );
    }
    this.pending.clear();
  }

  private roundTrip(flushed: Deferred<void> = deferred()): Promise<void> {
    const call = this.bridge.ping(() => {
      this.pending.delete(call);
      flushed.resolve();
    });
    this.pending.set(call, flushed);
    return flushed;
  }

  private fail(flushed: Deferred<void>, error: Error): void {
    // In nats.js a flush that is cut short by close() never settles, so no one need be listening.
    if (this.core.isClosed()) flushed.catch(() => undefined);
    flushed.reject(error);
  }
}
