import type { NatsStatus } from "./errors/codes";
import { statusName } from "./errors/status";
import type { Batch } from "./batch";
import { type Command, command } from "./command";
import { EventFloat, Op } from "./layout";

export interface StoredQuery {
  /** That of the JetStream API. */
  prefix: string;
  stream: string;
  /** Zero to read by subject. */
  sequence: number;
  subject: string;
  timeout: number;
}

/** The outcome of reading a stored message. It has a message if the status is `NATS_OK`. */
export interface StoredRecord {
  status: NatsStatus;
  jsErrCode: number;
  /** The message's subject, or the description of the failure. */
  text: string;
  sequence: number;
  timestampNanos: bigint;
  headers: Buffer | undefined;
  data: Buffer;
}

export function encodeQuery({ prefix, stream, sequence, subject, timeout }: StoredQuery): Command {
  // cnats puts the subject into JSON as it is.
  const body = JSON.stringify(subject).slice(1, -1);
  return { ...command(Op.GetMessage, stream, 0, Math.ceil(timeout)), sequence, reply: prefix, body };
}

export function decodeStored(batch: Batch, at: number): StoredRecord {
  return {
    status: statusName(batch.float(at, EventFloat.First)),
    jsErrCode: batch.float(at, EventFloat.Second),
    text: batch.text(at),
    sequence: batch.float(at, EventFloat.Third),
    timestampNanos: batch.time(at),
    headers: batch.headers(at),
    data: batch.data(at),
  };
}
