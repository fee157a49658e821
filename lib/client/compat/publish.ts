// The official client turns publish options into headers only on its way to a request, so it is given a connection
// that sends nothing.
import { jetstream, type JetStreamPublishOptions } from "@nats-io/jetstream";
import type { MsgHdrs, NatsConnection } from "@nats-io/nats-core";

let requests = 0;

const offline = jetstream({
  options: {},
  request: () => new Promise(() => requests++),
} as unknown as NatsConnection);

/** Writes the options into `headers` before it returns. If they are wrong, it gives a promise that rejects. */
export function applyPublishOptions(
  subject: string,
  options: Partial<JetStreamPublishOptions>,
  headers: MsgHdrs,
): Promise<never> | undefined {
  const before = requests;
  const outcome = offline.publish(subject, undefined, { ...options, headers });
  return requests > before ? undefined : (outcome as Promise<never>);
}
