import { connect, type ConnectionOptions, type NatsConnection, type Status } from "nats-native";
import { watch } from "../../conformance/clients.js";
import { cleanup, type NatsServer, startProxy, until } from "../../support/index.js";

/** A timeout that only a failing test meets. */
export const LONG = 50_000;

export async function open(options: ConnectionOptions): Promise<NatsConnection> {
  const nc = await connect({
    reconnectTimeWait: 5,
    reconnectJitter: 0,
    maxReconnectAttempts: -1,
    ...options,
  });
  cleanup(() => nc.close());
  return nc;
}

/** A connection behind a proxy, with its events. */
export async function behindProxy(server: NatsServer, options: ConnectionOptions = {}) {
  const proxy = await startProxy(server);
  const nc = await open({ servers: proxy.url, ...options });
  const events = watch(nc.status());
  const seen = (type: Status["type"]) => until(() => events.find((event) => event.type === type));
  const disconnect = async () => {
    proxy.close();
    await seen("disconnect");
  };
  proxy.clear();
  return { proxy, nc, events, seen, disconnect };
}

/** The payloads that the server passes on for a subject, as another connection sees them. */
export async function witness(server: NatsServer, subject: string) {
  const nc = await open({ servers: server.url });
  const texts: string[] = [];
  nc.subscribe(subject, { callback: (_, m) => void texts.push(m.string().trim()) });
  await nc.flush();
  return async () => {
    await nc.flush();
    return texts;
  };
}

export const numbers = (count: number): string[] => Array.from({ length: count }, (_, n) => String(n));
