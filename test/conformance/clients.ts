// Runs one scenario on nats.js and on this package, and expects the two to agree.
import * as officialJetStream from "@nats-io/jetstream";
import { JetStreamStatusError, jserrors } from "@nats-io/jetstream/internal";
import * as officialTransport from "@nats-io/transport-node";
import * as ours from "nats-native";
import * as newestTransport from "transport-node-3.5";
import { expect } from "vitest";
import { cleanup } from "../support/index.js";

/** Everything that a service gets from its two imports. */
export type Library = Omit<typeof officialTransport, "Heartbeat"> & typeof officialJetStream;

export interface Client extends Library {
  /** Differs between the clients and is valid in a subject or a stream's name, so that they can share a server. */
  readonly id: "official" | "native";
}

function client(id: Client["id"], library: Library): Client {
  const connect: Client["connect"] = async (options) => {
    const nc = await library.connect(options);
    cleanup(() => nc.close());
    return nc;
  };
  return { ...library, id, connect };
}

/** Their `connect` also closes the connection when the test ends. */
export const official = client("official", { ...officialTransport, ...officialJetStream });
/** nats.js 3.5, which has no JetStream package of its own. */
export const newest = client("official", newestTransport as unknown as Library);
export const native = client("native", ours as unknown as Library);

/**
 * Runs `scenario` on nats.js and then on this package, expects equal results and returns them, for the test to
 * check as well. Results are compared as plain data: bytes as text, the client's `id` as "ID", and an error as
 * `{ error, message }`, where `error` names the nearest class that nats.js or JS itself defines.
 */
export async function onBoth(
  scenario: (client: Client) => Promise<unknown>,
  theirs = official,
): Promise<unknown> {
  const expected = plain(await scenario(theirs), theirs);
  const actual = plain(await scenario(native), native);
  expect(actual, "this package against nats.js").toEqual(expected);
  return actual;
}

/** What `action` throws or rejects with. Fails if it does neither. */
export async function failure(action: Promise<unknown> | (() => unknown)): Promise<Error> {
  try {
    await (typeof action === "function" ? action() : action);
  } catch (error) {
    return error as Error;
  }
  throw new Error("expected a failure, but the action succeeded");
}

/** An array that fills with the items of `source` as they come, such as the events of `status()`. */
export function watch<T>(source: AsyncIterable<T>): T[] {
  const seen: T[] = [];
  void (async () => {
    for await (const item of source) seen.push(item);
  })();
  return seen;
}

/** The items of `source` once it has ended, each passed through `pick`. */
export async function collect<T, R = T>(source: AsyncIterable<T>, pick?: (item: T) => R): Promise<R[]> {
  const items: R[] = [];
  for await (const item of source) items.push(pick ? pick(item) : (item as unknown as R));
  return items;
}

const officialExports = new Set<unknown>([
  ...Object.values({ ...official, ...jserrors }),
  JetStreamStatusError,
  ours.UnhandledCallbackError,
]);
const ownClasses = new Set<unknown>(Object.values(ours).filter((value) => !officialExports.has(value)));

/** The name of the nearest class of `error` that is not this package's own. */
export function errorClass(error: Error): string {
  let type = error.constructor;
  while (ownClasses.has(type)) type = Object.getPrototypeOf(type);
  return type.name;
}

function plain(value: unknown, from: Client): unknown {
  if (typeof value === "string") return value.replaceAll(from.id, "ID");
  if (typeof value !== "object" || value === null || value instanceof Date) return value;
  if (value instanceof Error) return { error: errorClass(value), message: plain(value.message, from) };
  if (value instanceof Uint8Array) return plain(Buffer.from(value).toString(), from);
  if (Symbol.iterator in value) return [...(value as Iterable<unknown>)].map((item) => plain(item, from));
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [plain(key, from), plain(item, from)]),
  );
}
