import {
  type Context,
  propagation,
  ROOT_CONTEXT,
  type TextMapGetter,
  type TextMapSetter,
} from "@opentelemetry/api";
import { Match, type MsgHdrs } from "@nats-io/nats-core";

// Other clients write `Traceparent`.
const getter: TextMapGetter<MsgHdrs> = {
  keys: (headers) => headers.keys(),
  get: (headers, name) => headers.values(name, Match.IgnoreCase).join(",") || undefined,
};

const setter: TextMapSetter<MsgHdrs> = {
  set: (headers, name, value) => headers.set(name, value, Match.IgnoreCase),
};

export function inject(context: Context, headers: MsgHdrs): void {
  propagation.inject(context, headers, setter);
}

/** A message's headers, or nothing if one has an illegal name: that must not keep the message from its handler. */
export function headersOf(message: { headers?: MsgHdrs }): MsgHdrs | undefined {
  try {
    return message.headers;
  } catch {
    return undefined;
  }
}

/**
 * The trace context and baggage that a message carries, or else the root context. It is for `for await` loops and
 * core subscriptions, where no handler marks the start and end of the work.
 */
export function contextOf(message: { headers?: MsgHdrs }): Context {
  const headers = headersOf(message);
  return headers ? propagation.extract(ROOT_CONTEXT, headers, getter) : ROOT_CONTEXT;
}
