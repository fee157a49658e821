import { PubHeaders, RetentionPolicy, type StreamInfo } from "@nats-io/jetstream";
import { InvalidArgumentError, type MsgHdrs, nuid, RequestError } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { untraced } from "../../client/connection/diagnostics";
import type { Delivery } from "../../client/jetstream/acks/message";
import {
  classify,
  findMessage,
  hasCode,
  type JetStreamContext,
  streamInfo,
} from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { nanosOf } from "../../client/jetstream/time";
import { StreamConfigError } from "../errors";
import { send } from "../send/send";
import { warnAbout } from "../warn";
import { consumersOf, receives } from "./consumers";
import { deadLetterChannel } from "./diagnostics";
import { type DeadLetterCause, deadLetterHeaders } from "./format";

/** Consumers whose user may not ask about the dead-letter stream. */
const unchecked = new WeakSet<ConsumerHandle>();

/** The server's code for a header block above 64 KiB. cnats has no name for it. */
const HEADERS_TOO_LARGE = 10097;

/** One attempt to store a message's dead letter. Resolves only once a stream has confirmed the copy. */
export async function storeLetter(
  consumer: ConsumerHandle,
  message: Delivery,
  cause: DeadLetterCause,
  subject: string,
): Promise<void> {
  const { core } = consumer.context;
  const headers = deadLetterHeaders(message, cause);
  const payload = lacksPayload(message)
    ? await fetchPayload(consumer, message)
    : message.batch.data(message.at);
  untraced(headers);
  const store = (): Promise<void> => publish(consumer, subject, payload, headers);
  await deadLetterChannel.tracePromise(store, { message, subject, server: core.serverAddress });
}

/** A stream with interest retention confirms, and discards, a message that no consumer wants. */
async function publish(
  consumer: ConsumerHandle,
  subject: string,
  payload: Buffer,
  headers: MsgHdrs,
): Promise<void> {
  const sentAt = performance.now();
  // A publish stays in this account, whichever the API is of.
  const own = { ...consumer.context, prefix: "$JS.API" };
  const options = { qos: "non-persistent", headers } as const;
  const { stream, duplicate } = (await send(
    consumer.isImported ? own : consumer.context,
    subject,
    payload,
    options,
  ))!;
  const found = await findStream(
    consumer,
    consumer.isImported ? [own, consumer.context] : [consumer.context, own],
    stream,
  );
  if (found?.info.config.retention !== RetentionPolicy.Interest) return;

  const { info, context } = found;
  const elapsed = performance.now() - sentAt;
  const before = nanosOf(info.ts ?? info.state.last_ts) - BigInt(Math.ceil(elapsed * 1e6));
  const { consumers, missing } = await consumersOf(context, stream);
  if (!consumers.some((each) => receives(each, info.config, subject) && nanosOf(each.created) < before)) {
    const text =
      missing.length > 0
        ? `has interest retention, and its consumers ${missing.join(", ")} are missing, so it may discard the copy`
        : `has interest retention and no consumer for ${subject}, so it discards the copy: add one`;
    throw new StreamConfigError(stream, "retention", text);
  }
  if (!duplicate) return;
  // The stream also remembers the id of a copy that it has discarded, so this one needs another id.
  headers.set(PubHeaders.MsgIdHdr, `${headers.get(PubHeaders.MsgIdHdr)}.${nuid.next()}`);
  return publish(consumer, subject, payload, headers);
}

/** Asks each API in turn about the stream. If none can tell, it warns once and resolves with nothing. */
async function findStream(
  consumer: ConsumerHandle,
  contexts: JetStreamContext[],
  stream: string,
): Promise<{ info: StreamInfo; context: JetStreamContext } | undefined> {
  if (unchecked.has(consumer)) return undefined;
  for (const context of new Map(contexts.map((each) => [each.prefix, each])).values()) {
    try {
      return {
        info: await streamInfo(context, stream, context.timeout),
        context,
      };
    } catch (error) {
      if (classify(error) === "forbidden") continue;
      const absent =
        classify(error) !== "transient" || (error instanceof RequestError && error.isNoResponders());
      if (!absent || consumer.context.prefix === "$JS.API") throw error;
    }
  }
  if (!unchecked.has(consumer))
    warnAbout(consumer, `without STREAM.INFO.${stream}, it cannot check that dead letters are kept`);
  unchecked.add(consumer);
  return undefined;
}

/** A `headers_only` consumer sends the size in place of the payload. */
function lacksPayload({ batch, at }: Delivery): boolean {
  return batch.data(at).length === 0 && /\nNats-Msg-Size: [1-9]/.test(batch.headers(at)?.toString() ?? "");
}

/** Empty if the stream no longer has the message. */
async function fetchPayload({ context, stream }: ConsumerHandle, { seq }: Delivery): Promise<Buffer> {
  return Buffer.from((await findMessage(context, stream, { seq }, context.timeout))?.data ?? "", "base64");
}

/** Whether `storeLetter` failed because the letter can never fit. */
export function isTooLarge(error: unknown): boolean {
  if (error instanceof InvalidArgumentError) return error.message.includes("max_payload");
  return hasCode(error, JsErrCode.JSStreamMessageExceedsMaximumErr, HEADERS_TOO_LARGE);
}
