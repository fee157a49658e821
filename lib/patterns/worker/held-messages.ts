import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Held } from "./held";

/** A worker's messages. An array that is compacted now and then, because a Set would double the cost of a message. */
export class HeldMessages {
  size = 0;
  private messages: Held[] = [];
  private highest = 0;
  /** Kept only from the first look-up until none is held. */
  private index: Map<number, Held> | undefined;

  add(message: Held): void {
    this.messages.push(message);
    this.size++;
    this.highest = Math.max(this.highest, message.seq);
    this.index?.set(message.seq, message);
  }

  delete(message: Held): void {
    message.stage = "done";
    if (--this.size === 0) this.index = undefined;
    if (this.index?.get(message.seq) === message) this.index.delete(message.seq);
    if (this.messages.length > 2 * this.size) this.messages = this.all();
  }

  /** An earlier delivery of this message, unless that was nak'd. Its ack may still be on its way. */
  find(message: Held): Held | undefined {
    if (this.size === 0 || message.seq > this.highest) return undefined;
    this.index ??= new Map(this.all().map((each) => [each.seq, each]));
    const held = this.index.get(message.seq);
    const same = held?.timestampNanos === message.timestampNanos;
    return same && (held.unsettled || held.settlement !== "nak") ? held : undefined;
  }

  /** In the order of their arrival. */
  all(): Held[] {
    return this.messages.filter(({ stage }) => stage !== "done");
  }

  /** How many of them the server counted in `num_ack_pending`, unless it had settled them without this worker. */
  countedIn(info: ConsumerInfo): number {
    const floor = info.ack_floor.stream_seq;
    return this.all().filter((each) => each.unsettled && each.seq > floor && wasDelivered(each, info)).length;
  }
}

/** Whether the server had made this delivery when it wrote the info. */
export function wasDelivered({ seq, deliverySequence }: Held, { delivered }: ConsumerInfo): boolean {
  return deliverySequence <= delivered.consumer_seq && seq <= delivered.stream_seq;
}
