// The headers of a dead letter. They are stored, and read by later releases: within a version, only add to them.
import { isUtf8 } from "node:buffer";
import { type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import type { Delivery } from "../../client/jetstream/acks/message";
import { timestampOf } from "../../client/jetstream/time";
import { DeadLetterHeader, type DeadLetterReason } from "../dead-letter-headers";

/** The grounds for giving a message up. */
export interface DeadLetterCause {
  reason: DeadLetterReason;
  /** What was thrown, or a text. */
  cause: unknown;
  attempts: number;
}

const VERSION = "1";
const MAX_ERROR_BYTES = 512;
const MAX_CAUSES = 4;
/** The server would act on the first kind, and the second would pass for this dead letter's own. */
export const RESERVED = /^(nats-|dead-letter-)/i;
const LEGAL_NAME = /^[!-9;-~]+$/;

export function deadLetterHeaders(message: Delivery, { reason, cause, attempts }: DeadLetterCause): MsgHdrs {
  const { stream, consumer } = message.info;
  const { seq, timestampNanos } = message;
  const headers = new MsgHdrsImpl();
  // First, since some servers look only at the first place where the name occurs. The time tells a stream from an
  // earlier one of its name.
  headers.set("Nats-Msg-Id", `${stream}.${consumer}.${seq}.${timestampNanos}`);
  headers.set(DeadLetterHeader.Version, VERSION);
  headers.set(DeadLetterHeader.Stream, stream);
  headers.set(DeadLetterHeader.Consumer, consumer);
  headers.set(DeadLetterHeader.Subject, message.subject);
  const subject = message.batch.subjectBytes(message.at);
  // Header values are trimmed when they are written and read.
  if (!isUtf8(subject) || message.subject !== message.subject.trim())
    headers.set(DeadLetterHeader.SubjectBase64, subject.toString("base64"));
  headers.set(DeadLetterHeader.Sequence, String(seq));
  headers.set(DeadLetterHeader.Time, timestampOf(timestampNanos));
  headers.set(DeadLetterHeader.Attempts, String(attempts));
  headers.set(DeadLetterHeader.Reason, reason);
  headers.set(DeadLetterHeader.Error, summarize(cause));
  for (const [name, value] of inherited(message)) {
    headers.append(RESERVED.test(name) ? `Original-${name}` : name, value);
  }
  return headers;
}

/** The headers as they arrived. A handler may have changed `message.headers`, which also throws for one illegal name. */
function* inherited(message: Delivery): Generator<[name: string, value: string]> {
  const lines = message.batch.headers(message.at)?.toString().split("\r\n") ?? [];
  for (const line of lines.slice(1)) {
    const colon = line.indexOf(":");
    if (colon <= 0) continue;
    const name = line.slice(0, colon);
    yield [
      LEGAL_NAME.test(name) ? name : name.replace(/[^!-~]/gu, "_"),
      line.slice(colon + 1).replace(/[\r\n]/g, " "),
    ];
  }
}

/** Whatever was thrown, as one short line without control characters. */
export function summarize(cause: unknown): string {
  const line = describe(cause)
    .slice(0, MAX_ERROR_BYTES + 1)
    .replace(/[\p{Cc}\p{Zl}\p{Zp}]+/gu, " ");
  // This writes whole characters only.
  const bytes = Buffer.alloc(MAX_ERROR_BYTES);
  return bytes.toString("utf8", 0, bytes.write(line)).trim();
}

function describe(thrown: unknown, depth = 0): string {
  if (typeof thrown === "string") return thrown;
  try {
    const error = asError(thrown);
    // `asError` wraps any other value as the cause of an error, which would describe it twice.
    const cause = error === thrown && depth < MAX_CAUSES ? error.cause : undefined;
    // Node's own errors may say why only in `code`, or in the `errors` of an AggregateError.
    const { code, errors } = error as { code?: unknown; errors?: unknown };
    const parts = [
      error.message,
      typeof code === "string" && !error.message.includes(code) && `(${code})`,
      Array.isArray(errors) &&
        depth < MAX_CAUSES &&
        errors
          .slice(0, MAX_CAUSES)
          .map((each) => describe(each, depth + 1))
          .join(", "),
    ];
    return `${error.name}: ${parts.filter(Boolean).join(" ")}${cause == null ? "" : `; caused by ${describe(cause, depth + 1)}`}`;
  } catch {
    return "an error that cannot be read";
  }
}
