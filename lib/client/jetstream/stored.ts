import {
  JetStreamApiError,
  JetStreamError,
  type MsgRequest,
  type StoredMsg as OfficialStoredMsg,
} from "@nats-io/jetstream";
import { headers, type MsgHdrs, type ReviverFn } from "@nats-io/nats-core";
import type { StoredRecord } from "../connection/core";
import { decodeHeaders } from "../connection/headers";
import { checkCount, checkOptions, checkSubject } from "../../util/arguments";
import { JsErrCode } from "../../binding/errors/codes";
import { errorFor, withStatus } from "../../binding/errors/status";
import { jserrors, rawHeadersOf } from "../compat/jetstream";
import type { JetStreamContext } from "./api";
import { dateOf, nanosOf, timestampOf } from "./time";
import { textOf } from "../../util/text";

/** The stored message of nats.js, with its exact time. */
export interface StoredMsg extends OfficialStoredMsg {
  data: Buffer;
  /** When it was stored, in nanoseconds since 1970. */
  timestampNanos: bigint;
}

class Stored implements StoredMsg {
  readonly pending = 0;
  readonly lastSequence = 0;
  readonly time: Date;
  readonly timestamp: string;
  readonly header: MsgHdrs;

  constructor(
    readonly subject: string,
    readonly seq: number,
    readonly timestampNanos: bigint,
    rawHeaders: Buffer | undefined,
    readonly data: Buffer,
  ) {
    this.time = dateOf(timestampNanos);
    this.timestamp = timestampOf(timestampNanos);
    this.header = decodeHeaders(rawHeaders) ?? headers();
  }

  json<T>(reviver?: ReviverFn): T {
    return JSON.parse(this.string(), reviver) as T;
  }

  string(): string {
    return textOf(this.data);
  }
}

type OfficialRead = () => Promise<OfficialStoredMsg | null>;

/** Reads one stored message, or null. `official` makes the same request in JS. */
export async function getMessage(
  { core, prefix, timeout }: JetStreamContext,
  stream: string,
  query: MsgRequest,
  official: OfficialRead,
): Promise<StoredMsg | null> {
  const { seq, last_by_subj, ...others } = checkOptions<{ seq?: number; last_by_subj?: string }>(
    "query",
    query,
  );
  if (seq !== undefined) checkCount("seq", seq);
  if (last_by_subj !== undefined) checkSubject("last_by_subj", last_by_subj);
  const simple = Object.keys(others).length === 0 && !seq !== !last_by_subj;
  const read =
    simple && core.readStored({ prefix, stream, sequence: seq ?? 0, subject: last_by_subj ?? "", timeout });
  if (!read) return readInJs(official);
  const record = await read;
  if (record.status !== "NATS_OK") return onFailure(record, official);
  return new Stored(record.text, record.sequence, record.timestampNanos, record.headers, record.data);
}

async function onFailure(
  { status, jsErrCode: code, text }: StoredRecord,
  official: OfficialRead,
): Promise<StoredMsg | null> {
  if (code === JsErrCode.JSNoMessageFoundErr) return null;
  if (status === "NATS_NO_RESPONDERS") {
    const cause = errorFor(status, text);
    throw withStatus(new jserrors.JetStreamNotEnabled("jetstream is not enabled", { cause }), status, code);
  }
  const lost = status === "NATS_CONNECTION_CLOSED" || status === "NATS_CONNECTION_DISCONNECTED";
  if (code === 0 && !lost)
    throw status === "NATS_ERR" ? withStatus(new JetStreamError(text), status) : errorFor(status, text);
  // Ask again: a lost connection may come back, and cnats drops the `status` that a JetStreamApiError has.
  try {
    return await readInJs(official);
  } catch (error) {
    throw error instanceof JetStreamApiError ? withStatus(error, status, error.code) : error;
  }
}

export async function readInJs(official: OfficialRead): Promise<StoredMsg | null> {
  const message = await official();
  if (!message) return null;
  const { subject, seq, timestamp, data } = message;
  const payload = Buffer.from(data.buffer, data.byteOffset, data.length);
  return new Stored(subject, seq, nanosOf(timestamp), rawHeadersOf(message), payload);
}
