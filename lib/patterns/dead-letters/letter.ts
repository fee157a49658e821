// Reads a stored dead letter of version 1.
import { isUtf8 } from "node:buffer";
import { PubHeaders } from "@nats-io/jetstream";
import { type MsgHdrs, MsgHdrsImpl, type ReviverFn } from "@nats-io/nats-core";
import { decodeHeaders } from "../../client/connection/headers";
import { dateOf, nanosOf } from "../../client/jetstream/time";
import { DeadLetterHeader, type DeadLetterReason } from "../dead-letter-headers";
import { RESERVED } from "./format";
import { textOf } from "../../util/text";

/** A message that was given up, as it was published, and why. */
export interface DeadLetter {
  readonly subject: string;
  readonly data: Buffer;
  /** The publisher's headers. */
  readonly headers: MsgHdrs | undefined;
  /** The stream that it was in, its sequence there, and when it was stored. */
  readonly stream: string;
  readonly seq: number;
  readonly time: Date;
  readonly timestampNanos: bigint;
  /** The consumer whose worker gave it up. */
  readonly consumer: string;
  readonly reason: DeadLetterReason;
  /** The last error and its causes, or the handler's reason, as one line. */
  readonly error: string;
  readonly attempts: number;
  /** Where and when the letter itself was stored. `jsm.streams.deleteMessage` takes this `seq`. */
  readonly stored: { subject: string; seq: number; time: Date };
  /** The payload as UTF-8 text. */
  string(): string;
  /** The payload, parsed as JSON. */
  json<T>(reviver?: ReviverFn): T;
}

/** A message of the dead-letter stream. */
export interface StoredLetter {
  subject: string;
  seq: number;
  time: bigint;
  headers: Buffer | undefined;
  data: Buffer;
}

const ID_PREFIX = "redrive:";
const ORIGINAL = /^Original-(?=nats-|dead-letter-)/i;

/** Parses a dead letter of version 1. Any other message gives nothing. */
export function parseLetter(stored: StoredLetter): DeadLetter | undefined {
  try {
    const headers = decodeHeaders(stored.headers);
    if (headers?.get(DeadLetterHeader.Version) !== "1") return undefined;
    const subject = subjectOf(headers).toString();
    if (subject === "") return undefined;
    const timestampNanos = nanosOf(headers.get(DeadLetterHeader.Time));
    const string = (): string => textOf(stored.data);
    return {
      subject,
      data: Buffer.from(stored.data),
      headers: publishersOf(headers),
      stream: headers.get(DeadLetterHeader.Stream),
      seq: Number(headers.get(DeadLetterHeader.Sequence)),
      time: dateOf(timestampNanos),
      timestampNanos,
      consumer: headers.get(DeadLetterHeader.Consumer),
      reason: headers.get(DeadLetterHeader.Reason) as DeadLetterReason,
      error: headers.get(DeadLetterHeader.Error),
      attempts: Number(headers.get(DeadLetterHeader.Attempts)),
      stored: { subject: stored.subject, seq: stored.seq, time: dateOf(stored.time) },
      string,
      json: <T>(reviver?: ReviverFn): T => JSON.parse(string(), reviver) as T,
    };
  } catch {
    return undefined;
  }
}

/** False if the original subject is not UTF-8, so that `DeadLetter.subject` has replacement characters. */
export function hasExactSubject(stored: StoredLetter): boolean {
  return isUtf8(subjectOf(decodeHeaders(stored.headers)!));
}

function subjectOf(headers: MsgHdrs): Buffer {
  const encoded = headers.get(DeadLetterHeader.SubjectBase64);
  return encoded ? Buffer.from(encoded, "base64") : Buffer.from(headers.get(DeadLetterHeader.Subject));
}

function publishersOf(stored: MsgHdrs): MsgHdrs | undefined {
  const headers = new MsgHdrsImpl();
  for (const [name, values] of stored) {
    if (RESERVED.test(name)) continue;
    const restored = name.replace(ORIGINAL, "");
    const isRedriveId = (value: string): boolean => restored === "Nats-Msg-Id" && value.startsWith(ID_PREFIX);
    for (const value of values) if (!isRedriveId(value)) headers.append(restored, value);
  }
  return headers.size() > 0 ? headers : undefined;
}

/** The headers with which a letter of `stream` is published again. */
export function headersOfCopy(stream: string, stored: StoredLetter, letter: DeadLetter): MsgHdrs {
  const headers = new MsgHdrsImpl();
  // Under the publisher's id the stream would drop the copy as a duplicate. This one is the same in every run.
  headers.set(PubHeaders.MsgIdHdr, `${ID_PREFIX}${stream}.${stored.seq}.${stored.time}`);
  for (const [name, values] of letter.headers ?? []) {
    // An old expectation would refuse the copy, and a rollup would erase later messages.
    for (const value of values) headers.append(/^nats-/i.test(name) ? `Original-${name}` : name, value);
  }
  return headers;
}
