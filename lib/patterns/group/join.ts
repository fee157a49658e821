import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Host } from "../../client/jetstream/api";
import { checkFunction, invalid } from "../../util/arguments";
import { checkName } from "../../util/names";
import type { Worker } from "../worker/types";
import { findConsumers } from "./consumers";
import { grouped } from "../worker/grouped";
import { Member, type StartWorker } from "./member";
import { Membership } from "./membership";
import { StreamMonitor } from "./stream-monitor";
import type { Group, GroupOptions } from "./types";

export async function joinGroup<Consumer extends { info(cached: boolean): Promise<ConsumerInfo> }>(
  host: Host,
  getConsumer: (name: string) => Promise<Consumer>,
  stream: string,
  given: GroupOptions | readonly string[],
  start: (consumer: Consumer) => Worker | Promise<Worker>,
): Promise<Group> {
  const { context } = host;
  checkName("stream", stream);
  checkFunction("start", start);
  context.core.checkCanSubscribe(stream);
  const consumers = await findConsumers(host, stream, given);

  const startWorker: StartWorker = async (name, onCreated) => {
    const consumer = await getConsumer(name);
    consumers.check?.(await consumer.info(true));
    grouped.set(consumer, onCreated);
    const worker = await start(consumer);
    if (typeof worker?.health === "function" && typeof worker.stats === "function") return worker;
    throw invalid("start", "must return the worker of 'process' or 'processBatch'", worker);
  };
  const membership = new Membership(context, stream, consumers.names);
  const monitor = new StreamMonitor(context, stream, consumers.derivedFrom);
  const member = new Member(context, consumers.names, membership, monitor, startWorker);
  await member.join();
  return member;
}
