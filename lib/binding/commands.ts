// One function for each command that a connection sends. Acks are in acks.ts.
import type { KeepAliveTerms } from "./acks";
import { type Command, command } from "./command";
import { Op } from "./layout";

/** A command whose `reply`, `headers` and `body` the caller fills in. */
export type Publication = Command;

/** Kept across a disconnect. For a request, `id` lets it be withdrawn, and it is not sent after `timeout`. */
export function buffered(subject: string, id = 0, timeout = 0): Publication {
  return command(Op.Publish, subject, id, timeout);
}

export function isBuffered({ op }: Publication): boolean {
  return op === Op.Publish;
}

/** Discarded if the connection is lost before it leaves. */
export function unbuffered(subject: string): Publication {
  return command(Op.PublishUnbuffered, subject);
}

/** Unbuffered, but a user's message, which a close must see sent. */
export function atMostOnce(subject: string): Publication {
  return command(Op.PublishAtMostOnce, subject);
}

/** Unbuffered. `expected` is the number of messages that are then due on the subscription, if that is known. */
export function pull(
  subject: string,
  sid: number,
  expected: number,
  keepAlive?: KeepAliveTerms,
): Publication {
  const request = withLimit(command(Op.Pull, subject, sid, keepAlive?.interval), keepAlive?.max ?? 0);
  request.call = Math.min(expected, 0xffff_ffff);
  request.sequence = keepAlive?.guard ?? 0;
  return request;
}

/** Keeps a buffered request from being sent, if it still waits for a connection. */
export function withdraw(id: number): Command {
  return command(Op.WithdrawRequest, "", id);
}

export function subscribe(subject: string, sid: number, queue = "", keepAlive?: KeepAliveTerms): Command {
  return {
    ...command(Op.Subscribe, subject, sid, keepAlive?.interval),
    reply: queue,
    limit: keepAlive?.max ?? 0,
    consumer: keepAlive?.owner ?? 0,
    sequence: keepAlive?.guard ?? 0,
  };
}

/** `max` is the total of messages after which it takes effect. */
export function unsubscribe(sid: number, max = 0): Command {
  return withLimit(command(Op.Unsubscribe, "", sid), max);
}

/** An empty request, for `NativeBridge.callSync`. */
export function requestSync(subject: string, timeout: number): Command {
  return command(Op.RequestSync, subject, 0, timeout);
}

function withLimit(limited: Command, limit: number): Command {
  limited.limit = Math.min(limit, 0xffff_ffff);
  return limited;
}
