// The official client turns publish options into headers only on its way to a request, so it is given a connection
// that sends nothing.
import type { JetStreamPublishOptions } from "@nats-io/jetstream";
import { JetStreamClientImpl } from "@nats-io/jetstream/internal";
import type { MsgHdrs } from "@nats-io/nats-core";

type Options = Partial<JetStreamPublishOptions>;

const { _publish } = JetStreamClientImpl.prototype as unknown as {
  _publish: (this: object, subject: string, data: undefined, options: Options) => Promise<unknown>;
};

/** Writes the options into `headers` before it returns. If they are wrong, it gives a promise that rejects. */
export function applyPublishOptions(
  subject: string,
  options: Options,
  headers: MsgHdrs,
): Promise<never> | undefined {
  const requests: string[] = [];
  const nc = { request: (to: string) => requests.push(to) };
  const outcome = _publish.call({ nc }, subject, undefined, { ...options, headers });
  return requests.length > 0 ? undefined : (outcome as Promise<never>);
}
