import { type PubAck, PubHeaders } from "@nats-io/jetstream";
import { type MsgHdrs, nuid, type Payload } from "@nats-io/nats-core";
import { isTraced, publishChannel, publishContext } from "../connection/diagnostics";
import { copyHeaders, DIRECT_MARKER } from "../connection/headers";
import type { Protocol } from "../connection/protocol";
import { NatsStatusError } from "../errors/status";
import { command } from "../bridge/command";
import { Op } from "../bridge/layout";
import { applyPublishOptions } from "../compat/publish";
import { checkLiteralSubject } from "../errors/names";
import type { Host } from "../jetstream/api";
import { withFirst } from "./headers";
import { parseSendOptions, type SendOptions } from "./options";
import { Sender } from "./sender";

/** By connection and API prefix, so that clients that are made as needed share the look-ups and the bound. */
const senders = new WeakMap<Protocol, Map<string, Sender>>();

/** Runs to the write without a pause where it can, so that the wire keeps program order. */
export async function send(
  host: Host,
  subject: string,
  payload: Payload = "",
  given?: SendOptions,
): Promise<PubAck | undefined> {
  const { protocol, timeout } = host.context;
  host.connection._check(subject, false, true);
  checkLiteralSubject(subject);
  const options = parseSendOptions(given, timeout);
  const kind = options.qos === "direct" ? "core" : "jetstream";
  const traced = isTraced(options.headers)
    ? publishContext({ kind, subject, payload, server: host.connection.getServer() }, options.headers)
    : undefined;
  const headers = traced?.headers ?? copyHeaders(options.headers);

  if (options.qos === "direct") {
    const write = (): void => sendDirect(protocol, subject, payload, headers);
    if (traced) publishChannel.traceSync(write, traced);
    else write();
    return undefined;
  }

  // A message that is being forwarded has the name of the stream that it came from.
  headers.delete(PubHeaders.ExpectedStreamHdr);
  const refused = applyPublishOptions(subject, options, headers);
  if (refused) return refused;
  const id = headers.get(PubHeaders.MsgIdHdr) || nuid.next();
  const size = protocol.complete(command(Op.PublishUnbuffered, subject), payload, "", headers);
  const deliver = (): Promise<PubAck> =>
    senderOf(host).send({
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

function sendDirect(protocol: Protocol, subject: string, payload: Payload, headers: MsgHdrs): void {
  const { outboundBytes } = protocol.settings.limits;
  if (protocol.connected && protocol.wire.ring.holds(outboundBytes)) {
    throw new NatsStatusError(
      "NATS_INSUFFICIENT_BUFFER",
      `${outboundBytes} bytes already wait to be sent: await flush(), or raise 'limits.outboundBytes'`,
    );
  }
  const message = command(Op.PublishUnbuffered, subject);
  message.extra = 1;
  const marked = withFirst(DIRECT_MARKER.name, DIRECT_MARKER.value, headers);
  if (protocol.connected) protocol.send(message, payload, "", marked);
  else protocol.complete(message, payload, "", marked);
}

function senderOf(host: Host): Sender {
  const { protocol, prefix } = host.context;
  let byPrefix = senders.get(protocol);
  if (!byPrefix) senders.set(protocol, (byPrefix = new Map<string, Sender>()));
  let sender = byPrefix.get(prefix);
  if (!sender) byPrefix.set(prefix, (sender = new Sender(host)));
  return sender;
}
