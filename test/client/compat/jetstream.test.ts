// What lib/client/compat assumes of the internals of @nats-io/jetstream.
import * as official from "@nats-io/jetstream";
import { headers, type Msg } from "@nats-io/nats-core";
import { beforeAll, expect, test, vi } from "vitest";
import {
  JetStreamStatus,
  jserrors,
  OfficialClient,
  partsOf,
  rawHeadersOf,
} from "../../../lib/client/compat/jetstream.js";
import { applyPublishOptions } from "../../../lib/client/compat/publish.js";
import { open } from "../connection/setup.js";
import { startServer, until } from "../../support/index.js";

let js: OfficialClient;
let jsm: official.JetStreamManager;
beforeAll(async () => {
  const nc = await open({ servers: (await startServer()).url });
  js = new OfficialClient(nc, { apiPrefix: "$JS.API." });
  jsm = await official.jetstreamManager(nc);
  await jsm.streams.add({ name: "S", subjects: ["s.*"] });
});

test("the client parses a reply through our override, and still throws its own errors", async () => {
  const parse = vi.spyOn(js, "parseJsResponse");
  expect(js.apiPrefix).toBe("$JS.API");
  expect(await js.publish("s.a")).toMatchObject({ stream: "S" });
  expect(parse).toHaveBeenCalledOnce();
  await expect(js.publish("s.a", "", { expect: { lastSequence: 99 } })).rejects.toThrow(
    official.JetStreamApiError,
  );
});

test("a consumer gives up its info, its API and its kind", async () => {
  const info = await jsm.consumers.add("S", { durable_name: "c", ack_policy: "explicit" });
  const named = partsOf(js.consumers.getConsumerFromInfo(info));
  expect(named).toMatchObject({ info, bound: false, ordered: undefined });
  expect((await named.api.info("S", "c")).created).toBe(info.created);

  const pull = partsOf(await js.consumers.get("S", { name_prefix: "mine" }));
  expect(pull.ordered?.namePrefix).toContain("mine");
  const push = partsOf(await js.consumers.getPushConsumer("S", { deliver_prefix: "to" }));
  expect(push.ordered).toEqual({ namePrefix: expect.any(String), deliverPrefix: "to" });
  const bound = partsOf(await js.consumers.getBoundPushConsumer({ deliver_subject: "here" }));
  expect(bound).toMatchObject({ bound: true, info: { config: { deliver_subject: "here" } } });
});

test("a stored message keeps its headers as they were sent", async () => {
  const { seq } = await js.publish("s.b", "", { msgID: "id" });
  const message = await jsm.streams.getMessage("S", { seq });
  expect(rawHeadersOf(message!)?.toString()).toBe("NATS/1.0\r\nNats-Msg-Id: id\r\n\r\n");
});

test("an official message acks through our message's publisher, also with a confirmation", async () => {
  await Promise.all([js.publish("s.c"), js.publish("s.c")]);
  await jsm.consumers.add("S", { durable_name: "d", ack_policy: "explicit", filter_subject: "s.c" });
  const consumer = await js.consumers.get("S", "d");
  (await consumer.next())!.ack();
  await until(async () => (await consumer.info()).ack_floor.consumer_seq === 1);
  expect(await (await consumer.next())!.ackAck()).toBe(true);
  await until(async () => (await consumer.info()).ack_floor.consumer_seq === 2);
});

test("publish options become headers before the call returns, or a rejection", async () => {
  const written = headers();
  expect(applyPublishOptions("s.a", { msgID: "id", expect: { lastSequence: 0 } }, written)).toBeUndefined();
  expect([...written]).toEqual([
    ["Nats-Msg-Id", ["id"]],
    ["Nats-Expected-Last-Sequence", ["0"]],
  ]);
  const wrong = { cancelSchedule: { scheduleSubject: "s.a" } };
  await expect(applyPublishOptions("s.a", wrong, headers())).rejects.toThrow("must not equal");
});

test("the unexported error classes are those that the official client throws", async () => {
  await expect(jsm.streams.info("NONE")).rejects.toThrow(jserrors.StreamNotFoundError);
  await expect(jsm.consumers.info("S", "none")).rejects.toThrow(jserrors.ConsumerNotFoundError);
  await expect(jsm.streams.info("a.b")).rejects.toThrow(jserrors.InvalidNameError);
  await expect(js.publish("uncovered")).rejects.toThrow(jserrors.JetStreamNotEnabled);
  expect(jserrors.StreamNotFoundError.fromMessage("gone")).toMatchObject({
    code: official.JetStreamApiCodes.StreamNotFound,
    message: "gone",
  });
});

test("a status is read from a message's headers", () => {
  const status = (code: number, description: string, fields: Record<string, string> = {}) => {
    const block = headers(code, description);
    for (const [name, value] of Object.entries(fields)) block.set(name, value);
    return JetStreamStatus.maybeParseStatus({ subject: "inbox", headers: block } as Msg)!;
  };
  expect(JetStreamStatus.maybeParseStatus({} as Msg)).toBeNull();
  expect(
    status(100, "Idle Heartbeat", { "Nats-Last-Consumer": "2", "Nats-Last-Stream": "3" }).parseHeartbeat(),
  ).toEqual({
    type: "heartbeat",
    lastConsumerSequence: 2,
    lastStreamSequence: 3,
  });
  expect(status(100, "FlowControl Request").isFlowControlRequest()).toBe(true);
  expect(status(409, "Consumer Deleted").isConsumerDeleted()).toBe(true);
  expect(status(409, "Exceeded MaxWaiting").isExceededLimit()).toBe(true);
  expect(status(409, "Message Size Exceeds MaxBytes").isMessageSizeExceedsMaxBytes()).toBe(true);
  const timeout = status(408, "Request Timeout", { "Nats-Pending-Messages": "4", "Nats-Pending-Bytes": "5" });
  expect(timeout).toMatchObject({ code: 408, description: "request timeout", msg: { subject: "inbox" } });
  expect(timeout.parseDiscard()).toEqual({ msgsLeft: 4, bytesLeft: 5 });
  expect(timeout.toError()).toMatchObject({ name: "JetStreamStatusError", code: 408 });
});
