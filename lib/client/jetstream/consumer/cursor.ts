import { type ConsumerConfig, type ConsumerInfo, DeliverPolicy } from "@nats-io/jetstream";
import { identityOf, type StreamFacts, wasRecreated } from "../stream-identity";
import { nanosOf } from "../time";

interface Stored {
  readonly seq: number;
  readonly timestampNanos: bigint;
}

/** Where an ordered consumer has got to, and where its replacement must start. */
export class OrderedCursor {
  /** Whether the server's consumer can no longer go on from here without a gap. */
  broken = false;
  /** The delivery sequence of the last message from the current consumer. */
  deliverySequence = 0;
  private nextSequence: number | undefined;
  private last: Stored | undefined;

  constructor(private readonly original: Pick<ConsumerInfo, "config" | "created">) {}

  /** Whether this is the very next delivery. Otherwise the cursor is broken. */
  advance(deliverySequence: number, message: Stored): boolean {
    this.broken ||= deliverySequence !== this.deliverySequence + 1 || this.isRepeat(message);
    if (this.broken) return false;
    this.deliverySequence = deliverySequence;
    this.nextSequence = message.seq + 1;
    this.last = message;
    return true;
  }

  /** On 2.10, a replica that lags starts a replacement early. A stream that was recreated has newer messages. */
  private isRepeat(message: Stored): boolean {
    const { last, nextSequence = 0 } = this;
    return message.seq < nextSequence && last !== undefined && message.timestampNanos <= last.timestampNanos;
  }

  /** Whether as many deliveries have arrived as the server has made. */
  covers(deliverySequence: number): boolean {
    return deliverySequence <= this.deliverySequence;
  }

  /** Compares with how many deliveries the server has made. False if some were lost. */
  confirm(deliverySequence: number): boolean {
    this.broken ||= !this.covers(deliverySequence);
    return !this.broken;
  }

  /** Goes back to a message that arrived but never reached the user. */
  rewind(streamSequence: number): void {
    this.nextSequence = streamSequence;
    this.broken = true;
  }

  /**
   * Starts over if this is not the stream on which the last consumer was made: its sequences begin anew, so going
   * on from the old one would skip messages.
   */
  follow(stream: StreamFacts, consumerCreated: string): void {
    const message = this.last && { sequence: this.last.seq, time: this.last.timestampNanos };
    if (!wasRecreated(identityOf(stream), { time: nanosOf(consumerCreated), message })) return;
    this.nextSequence = 1;
    this.last = undefined;
  }

  /** The configuration of a replacement. */
  resumption(): ConsumerConfig {
    const { config, created } = this.original;
    // The server's own metadata would be refused.
    const same = { ...config, metadata: undefined };
    const fresh = { ...same, opt_start_seq: undefined, opt_start_time: undefined };
    if (this.nextSequence !== undefined) {
      return { ...fresh, deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: this.nextSequence };
    }
    // With no message yet, "new" still means since the first consumer was made.
    if (config.deliver_policy !== DeliverPolicy.New) return same;
    return { ...fresh, deliver_policy: DeliverPolicy.StartTime, opt_start_time: created };
  }

  /** A replacement is about to deliver, from its first. */
  restart(): void {
    this.deliverySequence = 0;
    this.broken = false;
  }
}
