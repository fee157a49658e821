import type { NatsStatus } from "../errors/codes";
import { statusName } from "../errors/status";
import type { Batch } from "./batch";
import { EventFloat } from "./layout";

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
