// A group's consumers: those that the user lists, or one for each partition of the stream.
import {
  AckPolicy,
  type ConsumerConfig,
  type ConsumerInfo,
  JetStreamApiCodes,
  type StreamConfig,
} from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { jserrors } from "../../client/compat/jetstream";
import {
  apiRequest,
  hasCode,
  type Host,
  type JetStreamContext,
  streamInfo,
} from "../../client/jetstream/api";
import { checkKnownOptions, checkOptions, invalid, withoutUndefined } from "../../util/arguments";
import { checkName } from "../../util/names";
import { ConsumerConfigError } from "../errors";
import { explain, persist, withTimeout } from "../persist";
import { warn } from "../warn";
import { checkConfig } from "../worker/checks";
import { CONSUMER_EXISTS } from "../worker/receiver/destination";
import { filtersOf, Partitions } from "./partitions";
import type { GroupOptions } from "./types";

/** Messages that wait behind a slow key count towards this, and at the server's 1,000 they soon hold up other keys. */
const MAX_ACK_PENDING = 10_000;
const SET_BY_THE_GROUP = ["name", "durable_name", "filter_subject", "filter_subjects", "deliver_subject"];
const CREATED_AT_ONCE = 16;
/** A cluster answers a listing after 4 s if a consumer's node is down. */
const LIST_TIMEOUT_MS = 5000;

export interface GroupConsumers {
  /** In the order of the partitions. */
  names: string[];
  /** The stream's config, if the consumers were derived from it. */
  derivedFrom?: StreamConfig;
  /** @throws ConsumerConfigError if a consumer does not read its partition. */
  check?(info: ConsumerInfo): void;
}

/** Checks the argument, and then finds the consumers on the server. */
export function findConsumers(host: Host, stream: string, given: unknown): Promise<GroupConsumers> {
  if (Array.isArray(given)) return listedConsumers(host.context, stream, checkNames(given));
  if (typeof given === "object" && given !== null) return partitionConsumers(host, stream, given);
  throw invalid("consumers", "must be an object with a 'name', or a list of names", given);
}

function checkNames(given: unknown[]): string[] {
  if (given.length === 0) throw invalid("consumers", "must be a list of one or more names", given);
  const names = new Set<string>();
  for (const name of given) {
    checkName("consumers", name);
    if (names.has(name)) throw InvalidArgumentError.format("consumers", `has ${name} twice`);
    names.add(name);
  }
  return [...names];
}

/** Checks all of them, since a missing consumer would otherwise end one member after another as it moved among them. */
async function listedConsumers(
  context: JetStreamContext,
  stream: string,
  names: string[],
): Promise<GroupConsumers> {
  const existing = new Set(await allPages<string>(context, `CONSUMER.NAMES.${stream}`));
  const missing = names.find((name) => !existing.has(name));
  if (missing === undefined) return { names };
  throw new jserrors.ConsumerNotFoundError({
    code: 404,
    err_code: JetStreamApiCodes.ConsumerNotFound,
    description: `stream ${stream} has no consumer ${missing}: create every consumer before joining the group`,
  });
}

async function partitionConsumers(
  host: Host,
  stream: string,
  given: Partial<GroupOptions>,
): Promise<GroupConsumers> {
  const { context } = host;
  const { name: group, config: overrides } = checkKnownOptions(given, ["name", "config"]);
  checkName("name", group);
  const config = parseConfig(overrides);

  const { config: derivedFrom } = await persist(context, (timeout) => streamInfo(context, stream, timeout));
  const partitions = Partitions.of(derivedFrom);
  const names = Array.from({ length: partitions.count }, (_, partition) => `${group}-${partition}`);
  const numberOf = (name: string): number => Number(name.slice(group.length + 1));
  const check = ({ name, config }: ConsumerInfo): void => {
    if (partitions.isSelectedBy(config, numberOf(name))) return;
    throw new ConsumerConfigError(
      "filter_subject",
      `of consumer ${name} is ${filtersOf(config).join(" and ")}, which is not partition ${numberOf(name)} of ` +
        `${stream}: it needs filter_subject: ${JSON.stringify(partitions.filterOf(numberOf(name)))}. ` +
        "Update the consumer, or give the group another name",
    );
  };

  const missing = new Set(names);
  for (const info of await allPages<ConsumerInfo>(context, `CONSUMER.LIST.${stream}`, LIST_TIMEOUT_MS)) {
    // A consumer whose node is down is listed by its name alone, and is checked when its worker starts.
    if (typeof info === "string") missing.delete(info);
    else if (missing.delete(info.name)) check(info);
    else if (info.name === `${group}-${numberOf(info.name)}`) warnOfBacklog(context, info);
  }
  const { consumers } = await host.jetstreamManager(false);
  const add = (config: Partial<ConsumerConfig>): Promise<unknown> =>
    persist(context, (timeout) => withTimeout(consumers.add(stream, config), timeout));
  const create = async (durable_name: string): Promise<void> => {
    const own = { ...config, durable_name, filter_subject: partitions.filterOf(numberOf(durable_name)) };
    await add({ max_ack_pending: MAX_ACK_PENDING, ...own })
      .catch((error) => {
        if (!hasCode(error, JsErrCode.JSConsumerMaxPendingAckExcessErr)) throw error;
        // The server's own default is within its limits.
        return add(own);
      })
      .catch((error) => {
        if (!hasCode(error, CONSUMER_EXISTS))
          throw explain(`cannot create the consumer ${durable_name}`, error);
      });
  };
  for (const queue = [...missing]; queue.length > 0;)
    await Promise.all(queue.splice(0, CREATED_AT_ONCE).map(create));
  return { names, derivedFrom, check };
}

/** Refuses what no worker could run on, before any durable consumer is created from it. */
function parseConfig(given: GroupOptions["config"]): Partial<ConsumerConfig> {
  const config = { ack_policy: AckPolicy.Explicit, ...withoutUndefined(checkOptions("config", given)) };
  const setting = SET_BY_THE_GROUP.find((name) => name in config);
  if (setting) {
    throw InvalidArgumentError.format(
      `config.${setting}`,
      "cannot be given: a group names and filters its own pull consumers",
    );
  }
  checkConfig(config, {});
  return config;
}

function warnOfBacklog(
  { core }: JetStreamContext,
  { name, num_pending, num_ack_pending }: ConsumerInfo,
): void {
  const backlog = num_pending + num_ack_pending;
  if (backlog === 0) return;
  warn(
    core.log,
    `consumer ${name} has ${backlog} messages that its group will not read, since the stream now has fewer ` +
      'partitions: see "Changing the number of partitions" in docs/scaling.md',
  );
}

/** Every consumer of a listing, and the names of those that the server could not reach. */
async function allPages<T>(context: JetStreamContext, path: string, minTimeout = 0): Promise<(T | string)[]> {
  type Page = { consumers: T[] | null; missing?: string[] | null; total: number; limit: number };
  const all: (T | string)[] = [];
  for (let offset = 0, total = 1; offset < total;) {
    const page = await persist(context, (timeout) =>
      apiRequest<Page>(context, path, { offset }, Math.max(timeout, minTimeout)),
    );
    all.push(...(page.consumers ?? []), ...(page.missing ?? []));
    offset += page.limit;
    ({ total } = page);
  }
  return all;
}
