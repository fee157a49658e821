import type { PullOptions } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { Amount } from "./credit";
import type { PullSettings } from "./pull-options";

export interface EncodedPull {
  options: PullOptions;
  body: Uint8Array;
}

/** Makes pull requests. Under load one is like the next, and making its JSON takes as long as ten messages do. */
export class PullEncoder {
  private last: (EncodedPull & { pinId: string }) | undefined;

  constructor(private readonly pull: PullSettings) {}

  /** `duration` is how long it may wait, in milliseconds. */
  encode({ messages, bytes }: Amount, duration: number, pinId: string): EncodedPull {
    const { last } = this;
    const expires = Math.ceil(nanos(duration));
    if (
      last?.options.batch === messages &&
      last.options.max_bytes === bytes &&
      last.options.expires === expires &&
      last.pinId === pinId
    )
      return last;
    const options = {
      batch: messages,
      max_bytes: bytes,
      idle_heartbeat: Math.floor(nanos(this.heartbeatWithin(duration))),
      expires,
      ...this.pull.request,
      ...(pinId && { id: pinId }),
    } as PullOptions;
    this.last = { options, pinId, body: Buffer.from(JSON.stringify(options)) };
    return this.last;
  }

  /** The server refuses a heartbeat above half of `expires`. A pull that ends before its first needs none. */
  private heartbeatWithin(duration: number): number {
    const { heartbeat, expires, refills } = this.pull;
    if (duration >= Math.max(expires, 1000)) return heartbeat;
    return refills && duration < heartbeat ? 0 : Math.min(heartbeat, duration / 2);
  }
}
