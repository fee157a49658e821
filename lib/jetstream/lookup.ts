import { type ApiError, JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { TimeoutError } from "@nats-io/nats-core";
import type { Protocol } from "../connection/protocol";
import { within } from "../util/waiting";
import { command } from "../bridge/command";
import { Op } from "../bridge/layout";
import { jserrors } from "../compat/jetstream";

/** Longer than any patience, and than any wait for the event loop that is worth telling from silence. */
const NEVER = 24 * 3600 * 1000;

/**
 * A question that this layer puts to the JetStream API on its own account. Unlike a user's request it is not
 * traced, not kept across a disconnect, and does not time out on an answer that a blocked event loop has yet to see.
 *
 * @throws TimeoutError, RequestError or JetStreamApiError.
 */
export async function lookUp<Info>(protocol: Protocol, subject: string, patience: number): Promise<Info> {
  const pending = protocol.expectReply(subject, NEVER);
  const reply = pending.reply();
  protocol.send(command(Op.PublishUnbuffered, subject), "", pending.inbox);
  const answered =
    (await within(reply, performance.now() + patience)) ||
    (await Promise.race([reply, new Promise<void>((resolve) => protocol.wire.afterArrivals(resolve))]));
  if (!answered) {
    pending.cancel();
    throw new TimeoutError();
  }
  return parse((await reply).string());
}

/** `lookUp` that blocks the thread. */
export function lookUpSync<Info>(protocol: Protocol, subject: string, timeout: number): Info {
  return parse(protocol.wire.callSync(command(Op.AskSync, subject, 0, timeout)));
}

function parse<Info>(json: string): Info {
  const info = JSON.parse(json) as Info & { error?: ApiError };
  if (!info.error) return info;
  if (info.error.err_code === JetStreamApiCodes.StreamNotFound)
    throw new jserrors.StreamNotFoundError(info.error);
  if (info.error.err_code === JetStreamApiCodes.ConsumerNotFound)
    throw new jserrors.ConsumerNotFoundError(info.error);
  throw new JetStreamApiError(info.error);
}

/** Whether the server has said that the stream or the consumer does not exist. */
export function isMissing(error: unknown): boolean {
  return error instanceof jserrors.StreamNotFoundError || error instanceof jserrors.ConsumerNotFoundError;
}
