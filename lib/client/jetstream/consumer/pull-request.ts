// What a pull consumer can tell of its own requests, from a status and from the consumer's info.
import { type ConsumerInfo, ReplayPolicy } from "@nats-io/jetstream";
import type { JetStreamStatus } from "../../compat/jetstream";
import type { Amount } from "./credit";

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
