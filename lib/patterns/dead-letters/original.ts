// Turns a stored dead letter back into the message that was published.
import { PubHeaders } from "@nats-io/jetstream";
import { type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";
import { decodeHeaders } from "../../client/connection/headers";
import { checkLiteralSubject } from "../../binding/errors/names";
import type { FoundMessage } from "../../client/jetstream/api";
import { nanosOf } from "../../client/jetstream/time";
import { DeadLetterHeader } from "../dead-letter-headers";
import { RESERVED } from "./format";

export interface Original {
  subject: string;
  payload: Buffer;
  headers: MsgHdrs;
}

const ID_PREFIX = "redrive:";

/** Nothing, unless it is a dead letter of version 1. */
export function originalOf(stream: string, letter: FoundMessage): Original | undefined {
  let stored: MsgHdrs | undefined;
  try {
    stored = decodeHeaders(letter.hdrs ? Buffer.from(letter.hdrs, "base64") : undefined);
    checkLiteralSubject(stored?.get(DeadLetterHeader.Subject));
  } catch {
    return undefined;
  }
  if (stored?.get(DeadLetterHeader.Version) !== "1") return undefined;

  const headers = new MsgHdrsImpl();
  // Under the publisher's id the stream would drop the copy as a duplicate. This one is the same in every run.
  headers.set(PubHeaders.MsgIdHdr, `${ID_PREFIX}${stream}.${letter.seq}.${nanosOf(letter.time)}`);
  for (const [name, values] of stored) {
    if (RESERVED.test(name)) continue;
    // `Original-Nats-` keeps its prefix: an old expectation would refuse the copy, and a rollup erase later messages.
    const restored = name.replace(/^Original-(?=dead-letter-)/i, "");
    const isEarlierId = (value: string): boolean =>
      name === `Original-${PubHeaders.MsgIdHdr}` && value.startsWith(ID_PREFIX);
    for (const value of values) if (!isEarlierId(value)) headers.append(restored, value);
  }
  const payload = Buffer.from(letter.data ?? "", "base64");
  return { subject: stored.get(DeadLetterHeader.Subject), payload, headers };
}
