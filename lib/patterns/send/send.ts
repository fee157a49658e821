import { type PubAck, PubHeaders } from "@nats-io/jetstream";
import { MsgHdrsImpl, nuid, type Payload } from "@nats-io/nats-core";
import { checkLiteralSubject } from "../../util/names";
import { asError } from "../../binding/errors/status";
import { applyPublishOptions } from "../../client/compat/publish";
import type { CoreConnection } from "../../client/connection/core";
import { isTraced, publishChannel, publishContext } from "../../client/connection/diagnostics";
import { copyHeaders } from "../../client/connection/headers";
import type { JetStreamContext } from "../../client/jetstream/api";
import { DIRECT_MARKER } from "../direct-marker";
import { withFirst } from "./headers";
import { parseSendOptions, type SendOptions } from "./options";
import { abortError, withStored } from "./outcome";
import { Sender } from "./sender";

/** By connection and API prefix, so that short-lived JetStream clients share the look-ups and the bounds. */
const senders = new WeakMap<CoreConnection, Map<string, Sender>>();
const NO_HEADERS = new MsgHdrsImpl();

export function send(
  context: JetStreamContext,
  subject: string,
  payload: Payload = "",
  options?: SendOptions,
): Promise<PubAck | undefined> {
  try {
    context.core.checkCanPublish(subject);
    checkLiteralSubject(subject);
    return start(context, subject, payload, options);
  } catch (error) {
    return Promise.reject(withStored(asError(error), "no"));
  }
}

/** `send` to a subject that a stream has stored, which may have `*` or `>` as a token. Throws bad input at the call. */
export function sendVerbatim(
  context: JetStreamContext,
  subject: string,
  payload: Payload,
  options: SendOptions,
): Promise<PubAck | undefined> {
  context.core.checkCanPublish(subject);
  return start(context, subject, payload, options);
}

/** Runs to the write without a pause where it can, so that messages leave in the order of the calls. */
function start(
  context: JetStreamContext,
  subject: string,
  payload: Payload,
  given: SendOptions | undefined,
): Promise<PubAck | undefined> {
  const { core } = context;
  const { qos, timeout, signal, forStream } = parseSendOptions(given, context.timeout);
  if (signal?.aborted) throw abortError(signal);
  const kind = qos === "direct" ? "core" : "jetstream";
  const traced = isTraced(given?.headers)
    ? publishContext(core, { kind, subject, payload }, given?.headers)
    : undefined;
  const headers =
    traced?.headers ?? ((given?.headers ?? forStream) ? copyHeaders(given?.headers) : undefined);

  if (qos === "direct") {
    const { name, value } = DIRECT_MARKER;
    const write = (): void =>
      core.publishAtMostOnce(subject, payload, withFirst(name, value, headers ?? NO_HEADERS));
    if (traced) publishChannel.traceSync(write, traced);
    else write();
    return Promise.resolve(undefined);
  }

  // A message that is being forwarded has the name of the stream that it came from.
  headers?.delete(PubHeaders.ExpectedStreamHdr);
  const refused = forStream && applyPublishOptions(subject, forStream, headers!);
  if (refused) return refused.catch((error: unknown) => Promise.reject(withStored(asError(error), "no")));
  const id = headers?.get(PubHeaders.MsgIdHdr) || nuid.next();
  const size = core.checkContent(payload, headers);
  const deliver = (): Promise<PubAck> =>
    senderOf(context).send({
      subject,
      stream: forStream?.expect?.streamName || undefined,
      // The caller may reuse its buffer before a resend.
      payload: typeof payload === "string" ? payload : Buffer.from(payload),
      headers: withFirst(PubHeaders.MsgIdHdr, id, headers ?? NO_HEADERS),
      size,
      persistent: qos === "persistent",
      timeout,
      signal,
    });
  return traced ? publishChannel.tracePromise(deliver, traced) : deliver();
}

function senderOf(context: JetStreamContext): Sender {
  const { core, prefix } = context;
  let byPrefix = senders.get(core);
  if (!byPrefix) senders.set(core, (byPrefix = new Map<string, Sender>()));
  let sender = byPrefix.get(prefix);
  if (!sender) byPrefix.set(prefix, (sender = new Sender(context)));
  return sender;
}
