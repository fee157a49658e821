import { JetStreamApiCodes } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { checkFunction, invalid } from "../../util/arguments";
import { checkName } from "../../util/names";
import { jserrors } from "../../client/compat/jetstream";
import { apiRequest, attemptTimeout, classify, type JetStreamContext } from "../../client/jetstream/api";
import { retry } from "../../util/retry";
import { grouped } from "../worker/grouped";
import type { Worker } from "../worker/types";
import { Member } from "./member";
import { Membership } from "./membership";
import type { Group } from "./types";

/** Longer than an election. */
const JOIN_TIMEOUT_MS = 15_000;

export async function joinGroup<Consumer extends object>(
  host: { context: JetStreamContext; consumers: { get(stream: string, name: string): Promise<Consumer> } },
  stream: string,
  consumers: readonly string[],
  start: (consumer: Consumer) => Worker | Promise<Worker>,
): Promise<Group> {
  const { context } = host;
  checkName("stream", stream);
  const names = checkNames(consumers);
  checkFunction("start", start);
  context.core.checkCanSubscribe(stream);

  const membership = new Membership(context, stream, names);
  const deadline = performance.now() + JOIN_TIMEOUT_MS;
  const persist = <T>(attempt: () => Promise<T>): Promise<T> =>
    retry(attempt, { deadline, retryIf: (error) => classify(error) === "transient" });
  let attempts = 0;
  await persist(() => checkConsumers(context, stream, names, attemptTimeout(context, attempts++)));

  const member = new Member(context.core, names, membership, async (name) => {
    const consumer = await host.consumers.get(stream, name);
    grouped.set(consumer, () => undefined);
    const worker = await start(consumer);
    if (typeof worker?.health === "function" && typeof worker.stats === "function") return worker;
    throw invalid("start", "must return the worker of 'process' or 'processBatch'", worker);
  });
  await member.join(persist);
  return member;
}

function checkNames(given: unknown): string[] {
  if (!Array.isArray(given) || given.length === 0)
    throw invalid("consumers", "must be a list of one or more names", given);
  const names = new Set<string>();
  for (const name of given as unknown[]) {
    checkName("consumers", name);
    if (names.has(name)) throw InvalidArgumentError.format("consumers", `has ${name} twice`);
    names.add(name);
  }
  return [...names];
}

/** Checks them all, since a missing one would otherwise end one member after another as it moved among them. */
async function checkConsumers(
  context: JetStreamContext,
  stream: string,
  names: string[],
  timeout: number,
): Promise<void> {
  const missing = new Set(names);
  for (let offset = 0, more = true; more && missing.size > 0;) {
    type Page = { consumers: string[] | null; total: number; limit: number };
    const page = await apiRequest<Page>(context, `CONSUMER.NAMES.${stream}`, { offset }, timeout);
    for (const name of page.consumers ?? []) missing.delete(name);
    more = (offset += page.limit) < page.total;
  }
  for (const name of missing) {
    const description = `stream ${stream} has no consumer ${name}: create every consumer before joining the group`;
    throw new jserrors.ConsumerNotFoundError({
      code: 404,
      err_code: JetStreamApiCodes.ConsumerNotFound,
      description,
    });
  }
}
