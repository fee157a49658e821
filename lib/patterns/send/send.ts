import { type PubAck, PubHeaders } from "@nats-io/jetstream";
import { nuid, type Payload } from "@nats-io/nats-core";
import type { CoreConnection } from "../../client/connection/core";
import { isTraced, publishChannel, publishContext } from "../../client/connection/diagnostics";
import { copyHeaders, DIRECT_MARKER } from "../../client/connection/headers";
import { applyPublishOptions } from "../../client/compat/publish";
import { checkLiteralSubject } from "../../binding/errors/names";
import type { JetStreamContext } from "../../client/jetstream/api";
import { withFirst } from "./headers";
import { parseSendOptions, type SendOptions } from "./options";
import { Sender } from "./sender";

/** By connection and API prefix, so that clients that are made as needed share the look-ups and the bound. */
const senders = new WeakMap<CoreConnection, Map<string, Sender>>();

/** Runs to the write without a pause where it can, so that messages leave in the order of the calls. */
export async function send(
  context: JetStreamContext,
  subject: string,
  payload: Payload = "",
  given?: SendOptions,
): Promise<PubAck | undefined> {
  const { core, timeout } = context;
  core.checkCanPublish(subject);
  checkLiteralSubject(subject);
  const options = parseSendOptions(given, timeout);
  const kind = options.qos === "direct" ? "core" : "jetstream";
  const traced = isTraced(options.headers)
    ? publishContext(core, { kind, subject, payload }, options.headers)
    : undefined;
  const headers = traced?.headers ?? copyHeaders(options.headers);

  if (options.qos === "direct") {
    const write = (): void =>
      core.publishAtMostOnce(subject, payload, withFirst(DIRECT_MARKER.name, DIRECT_MARKER.value, headers));
    if (traced) publishChannel.traceSync(write, traced);
    else write();
    return undefined;
  }

  // A message that is being forwarded has the name of the stream that it came from.
  headers.delete(PubHeaders.ExpectedStreamHdr);
  const refused = applyPublishOptions(subject, options, headers);
  if (refused) return refused;
  const id = headers.get(PubHeaders.MsgIdHdr) || nuid.next();
  const size = core.checkContent(payload, headers);
  const deliver = (): Promise<PubAck> =>
    senderOf(context).send({
      subject,
      stream: options.expect?.streamName || undefined,
      // The caller may reuse its buffer before a resend.
      payload: typeof payload === "string" ? payload : Buffer.from(payload),
      headers: withFirst(PubHeaders.MsgIdHdr, id, headers),
      size,
      persistent: options.qos === "persistent",
      timeout: options.timeout,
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
