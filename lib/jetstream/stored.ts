import {
  JetStreamApiError,
  JetStreamError,
  type MsgRequest,
  type StoredMsg as OfficialStoredMsg,
} from "@nats-io/jetstream";
import { headers, type Msg, type MsgHdrs, type ReviverFn } from "@nats-io/nats-core";
import { decodeHeaders } from "../connection/headers";
import type { Protocol } from "../connection/protocol";
import { checkCount, checkOptions, checkSubject } from "../errors/arguments";
import { JsErrCode, type NatsStatus } from "../errors/codes";
import { errorFor, statusName, withStatus } from "../errors/status";
import type { Batch } from "../bridge/batch";
import { command } from "../bridge/command";
import { EventFloat, Op } from "../bridge/layout";
import { jserrors, rawHeadersOf } from "../compat/jetstream";
import type { JetStreamContext } from "./api";
import { dateOf, nanosOf, timestampOf } from "./time";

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
    return new TextDecoder().decode(this.data);
  }
}

/** Each read through cnats takes a helper thread. Further ones are plain requests, which take none. */
const MAX_NATIVE_READS = 4;

const nativeReads = new WeakMap<Protocol, number>();

type OfficialRead = () => Promise<OfficialStoredMsg | null>;

/** Reads one stored message, or null. `official` makes the same request in JS. */
export async function getMessage(
  context: JetStreamContext,
  stream: string,
  query: MsgRequest,
  official: OfficialRead,
): Promise<StoredMsg | null> {
  const { protocol } = context;
  const { seq, last_by_subj, ...others } = checkOptions<{ seq?: number; last_by_subj?: string }>(
    "query",
    query,
  );
  if (seq !== undefined) checkCount("seq", seq);
  if (last_by_subj !== undefined) checkSubject("last_by_subj", last_by_subj);
  const running = nativeReads.get(protocol) ?? 0;
  const simple = Object.keys(others).length === 0 && !seq !== !last_by_subj;
  if (!simple || running >= MAX_NATIVE_READS || !protocol.connected || protocol.isClosed())
    return adopt(official);

  nativeReads.set(protocol, running + 1);
  const [batch, at] = await read(context, stream, seq ?? 0, last_by_subj ?? "");
  const status = statusName(batch.float(at, EventFloat.First));
  if (status === "NATS_OK") {
    const sequence = batch.float(at, EventFloat.Third);
    return new Stored(batch.text(at), sequence, batch.time(at), batch.headers(at), batch.data(at));
  }
  return explain(status, batch.float(at, EventFloat.Second), batch.text(at), official);
}

/** The pending reply gets no message: it gives the read the timeout, refusals and close of any request. */
async function read(
  { protocol, prefix, timeout }: JetStreamContext,
  stream: string,
  seq: number,
  subject: string,
): Promise<[Batch, number]> {
  const pending = protocol.expectReply(`${prefix}.STREAM.MSG.GET.${stream}`, timeout);
  const request = command(Op.GetMessage, stream, 0, seq);
  request.reply = prefix;
  request.extra = Math.ceil(timeout);
  // cnats puts the subject into JSON as it is.
  request.body = JSON.stringify(subject).slice(1, -1);
  let answer!: [Batch, number];
  protocol.wire.call(request, (batch, at) => {
    nativeReads.set(protocol, (nativeReads.get(protocol) ?? 1) - 1);
    answer = [batch, at];
    pending.resolver(null, {} as Msg);
  });
  await pending.reply();
  return answer;
}

async function explain(
  status: NatsStatus,
  code: number,
  text: string,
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
    return await adopt(official);
  } catch (error) {
    throw error instanceof JetStreamApiError ? withStatus(error, status, error.code) : error;
  }
}

async function adopt(official: OfficialRead): Promise<StoredMsg | null> {
  const message = await official();
  if (!message) return null;
  const { subject, seq, timestamp, data } = message;
  const payload = Buffer.from(data.buffer, data.byteOffset, data.length);
  return new Stored(subject, seq, nanosOf(timestamp), rawHeadersOf(message), payload);
}
