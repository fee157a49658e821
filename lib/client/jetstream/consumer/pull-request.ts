// A pull request: how it is written, and what a status, a message or the consumer's info says of it.
import { type ConsumerInfo, type PullOptions, ReplayPolicy } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { JetStreamStatus } from "../../compat/jetstream";
import type { Delivery } from "../acks/message";
import type { Amount } from "./credit";
import type { PullSettings } from "./pull-options";

interface EncodedPull {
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

/** A status does not say which request it ends, nor always how large that was. So the reply subject does. */
export interface RequestTag extends Amount {
  /** The statuses of requests from an earlier generation are ignored. */
  generation: number;
  /** On the clock of `performance.now()`. */
  sentAt: number;
}

/** The last token of a request's reply subject. */
export function tagOf(generation: number, { messages, bytes }: Amount, sentAt: number): string {
  return `${generation}-${messages}-${bytes}-${Math.floor(sentAt)}`;
}

export function parseTag(subject: string): RequestTag {
  const token = subject.slice(subject.lastIndexOf(".") + 1);
  const [generation, messages, bytes, sentAt] = token.split("-").map(Number);
  return { generation, messages, bytes, sentAt };
}

/** Whether a status ends a request midway. It does not always say how much was left. */
export function isInterruption(status: JetStreamStatus): boolean {
  return status.isConsumerDeleted() || /leadership change|server shutdown/.test(status.description);
}

/** What the server says it will not send of a request, if it says. Never more than was asked for. */
export function leftOver(status: JetStreamStatus, request: Amount): Amount | undefined {
  const { msgsLeft, bytesLeft } = status.parseDiscard();
  const messages = msgsLeft > 0 ? Math.min(msgsLeft, request.messages) : 0;
  const bytes = bytesLeft > 0 ? Math.min(bytesLeft, request.bytes) : 0;
  return messages > 0 || bytes > 0 ? { messages, bytes } : undefined;
}

/** Whether a client that has had no message for a while can tell from this that its requests are gone. */
export function showsLostPull(info: ConsumerInfo, knownLeader: string | undefined): boolean {
  const { config, cluster } = info;
  if (info.num_waiting === 0 || (knownLeader !== undefined && cluster?.leader !== knownLeader)) return true;
  // The waiting requests may be other workers'. If messages could be delivered and are not, ours is gone.
  const { max_ack_pending: window = -1 } = config;
  const heldBack =
    info.paused === true ||
    config.priority_groups !== undefined ||
    config.replay_policy === ReplayPolicy.Original ||
    (window > 0 && info.num_ack_pending >= window);
  return info.num_pending > 0 && !heldBack;
}

const PIN_LINE = /Nats-Pin-Id: ([^\r\n]+)\r\n\r\n$/;
const EMPTY_BLOCK = "NATS/1.0\r\n\r\n";

/**
 * The id that a `pinned_client` consumer has added to a message, and the bytes that this took, which the server does
 * not count against a pull's `max_bytes`. The id is the last header: the message may have been stored with others' ids.
 */
export function pinOf({ batch, at }: Delivery): { id: string; bytes: number } | undefined {
  const block = batch.headers(at)?.toString("latin1") ?? "";
  const found = PIN_LINE.exec(block);
  if (!found) return undefined;
  const line = found[0].length - 2;
  return { id: found[1], bytes: block.length - line === EMPTY_BLOCK.length ? block.length : line };
}
