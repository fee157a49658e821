// The server does not tell a client that a message which it holds was deleted, purged or replaced.
import type { ConsumerInfo } from "@nats-io/jetstream";
import { asError } from "../../binding/errors/status";
import { classify, findMessage, streamInfo } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { warnAbout } from "../warn";
import type { WorkerMessage } from "./message";
import type { HeldMessages } from "./transitions";

/** A longer list of deleted sequences could exceed `max_payload`, which closes a leaf node's link. */
const MAX_LISTED = 30_000;
const CONCURRENT_LOOKUPS = 16;

/** Finds the held copies of messages that the server no longer waits for, and invalidates them. */
export class RemovalCheck {
  private forbidden = false;
  private checking = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly held: HeldMessages,
  ) {}

  /** The copies that `num_ack_pending` includes, unless the stream has removed them. In the stream's order. */
  countedIn(info: ConsumerInfo): WorkerMessage[] {
    const delivered = this.held
      .all()
      .filter((each) => each.unsettled && !each.stale && wasDelivered(each, info));
    return delivered.filter(({ seq }) => seq > info.ack_floor.stream_seq);
  }

  /** Invalidates the copies at or below the ack floor, which another client has settled or the stream has removed. */
  dropSettled(info: ConsumerInfo): void {
    for (const message of this.held.all()) {
      if (message.seq > info.ack_floor.stream_seq) break;
      if (message.unsettled && wasDelivered(message, info)) this.held.invalidate(message, "removed");
    }
  }

  /** Ends the retries of removed messages, which would otherwise go on for ever. Never rejects. */
  async checkRetries(info: ConsumerInfo): Promise<void> {
    if (this.checking || !this.held.all().some(isRetried)) return;
    this.checking = true;
    this.dropSettled(info);
    const counted = this.countedIn(info);
    if (info.num_ack_pending < counted.length) await this.dropRemoved(counted);
    this.checking = false;
  }

  /** Invalidates those that the stream no longer has. Resolves with their number, or nothing if it could not ask. */
  async dropRemoved(messages: WorkerMessage[]): Promise<number | undefined> {
    if (this.forbidden || messages.length === 0) return 0;
    try {
      const removed = await this.findRemoved(messages);
      for (const message of removed) this.held.invalidate(message, "removed");
      return removed.length;
    } catch (error) {
      const { core } = this.consumer.context;
      if (core.isClosed() || !(await this.isRefusal(error))) return undefined;
      this.forbidden = true;
      warnAbout(
        this.consumer,
        `cannot tell which messages the stream has removed (${asError(error).message}), ` +
          "so a removal during a crash can put a key out of order: see docs/permissions.md",
      );
      return 0;
    }
  }

  /** An account that imports only the consumer's part of the API gets no responders, while that part answers. */
  private async isRefusal(error: unknown): Promise<boolean> {
    if (classify(error) === "forbidden") return true;
    const unanswered = (error as { isNoResponders?(): boolean }).isNoResponders?.() === true;
    return unanswered && this.consumer.isImported && this.consumer.probe().then(Boolean, () => false);
  }

  private async findRemoved(messages: WorkerMessage[]): Promise<WorkerMessage[]> {
    const { context, stream } = this.consumer;
    let { state } = await streamInfo(context, stream, context.timeout);
    if (state.num_deleted > MAX_LISTED) return this.lookUpEach(messages);
    if (state.num_deleted > 0)
      ({ state } = await streamInfo(context, stream, context.timeout, { deleted_details: true }));
    const deleted = new Set(state.deleted ?? []);
    return messages.filter(({ seq }) => seq < state.first_seq || deleted.has(seq));
  }

  private async lookUpEach(messages: WorkerMessage[]): Promise<WorkerMessage[]> {
    const { context, stream, isRemote } = this.consumer;
    const removed: WorkerMessage[] = [];
    // The answer has the payload in base64, and must fit through a leaf node's link.
    const left = messages.filter((each) => !isRemote || each.size() < context.core.maxPayload * 0.7);
    const lookUp = async (): Promise<void> => {
      for (let message; (message = left.pop());) {
        if (!(await findMessage(context, stream, { seq: message.seq }, context.timeout)))
          removed.push(message);
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_LOOKUPS }, lookUp));
    return removed;
  }
}

/** Whether the server had made this delivery when it wrote the info. */
export function wasDelivered({ seq, deliverySequence }: WorkerMessage, { delivered }: ConsumerInfo): boolean {
  return deliverySequence <= delivered.consumer_seq && seq <= delivered.stream_seq;
}

function isRetried({ state, ownRetry }: WorkerMessage): boolean {
  return state === "retry-wait" || ownRetry?.requeued === true;
}
