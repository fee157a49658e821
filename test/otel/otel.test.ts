import { hasSubscribers } from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import { context, propagation, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { CompositePropagator, W3CBaggagePropagator, W3CTraceContextPropagator } from "@opentelemetry/core";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import * as names from "@opentelemetry/semantic-conventions/incubating";
import { headers, InvalidOperationError, jetstreamManager } from "nats-native";
import { beforeAll, expect, test } from "vitest";
import { contextOf, instrument, type InstrumentOptions } from "../../lib/otel/index.js";
import { open } from "../patterns/rig.js";
import { bySubject, fail, never, range, setup } from "../patterns/worker/setup.js";
import { cleanup, type NatsServer, runFixture, startServer, until } from "../support/index.js";

class Reader extends MetricReader {
  protected async onForceFlush() {}
  protected async onShutdown() {}
}

const exporter = new InMemorySpanExporter();
const tracer = trace.getTracer("test");
let server: NatsServer;

beforeAll(async () => {
  server = await startServer({
    config: `no_auth_user: owner, accounts {
      OWNER { jetstream: enabled, users: [{ user: owner, password: p }], exports: [{ service: "$JS.API.>" }] }
      GUEST {
        users: [{ user: guest, password: p }]
        imports: [{ service: { account: OWNER, subject: "$JS.API.>" }, to: "hub.>" }]
      }
    }`,
  });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const propagators = [new W3CTraceContextPropagator(), new W3CBaggagePropagator()];
  propagation.setGlobalPropagator(new CompositePropagator({ propagators }));
  trace.setGlobalTracerProvider(
    new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
  );
});

async function traced(options?: InstrumentOptions) {
  exporter.reset();
  const reader = new Reader();
  const instrumentation = instrument({ meterProvider: new MeterProvider({ readers: [reader] }), ...options });
  cleanup(() => instrumentation.disable());
  const metric = async (name: string) =>
    (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics.find(
      ({ descriptor }) => descriptor.name === name,
    )!;
  return { ...(await setup(server.url)), instrumentation, metric };
}

const spans = (prefix = "") => exporter.getFinishedSpans().filter(({ name }) => name.startsWith(prefix));
const inSpan = <T>(name: string, action: () => Promise<T>) =>
  tracer.startActiveSpan(name, (span) => action().finally(() => span.end()));

test("one trace leads from the publisher through the handler to the ack", async () => {
  const t = await traced();
  const subject = `${t.stream}.new`;
  const baggage = propagation.createBaggage({ tenant: { value: "acme" } });
  await context.with(propagation.setBaggage(context.active(), baggage), () =>
    inSpan("checkout", () => t.js.publish(subject, "x", { msgID: "order-1" })),
  );
  let tenant: string | undefined;
  await t.consumer.process(async () => {
    await sleep(1);
    tenant = propagation.getActiveBaggage()?.getEntry("tenant")?.value;
    await inSpan("charge", () => sleep(1));
  });
  await t.finished();

  const nameOf = (id?: string) => spans().find((span) => span.spanContext().spanId === id)?.name;
  expect(
    spans().map(({ name, kind, parentSpanContext }) => [name, kind, nameOf(parentSpanContext?.spanId)]),
  ).toEqual([
    [`publish ${subject}`, SpanKind.PRODUCER, "checkout"],
    ["checkout", SpanKind.INTERNAL, undefined],
    ["charge", SpanKind.INTERNAL, `process ${subject}`],
    [`ack ${subject}`, SpanKind.CLIENT, `process ${subject}`],
    [`process ${subject}`, SpanKind.CONSUMER, `publish ${subject}`],
  ]);
  const [publish, , , ack, process] = spans();
  expect(tenant).toBe("acme");
  expect(process.links.map((link) => link.context.spanId)).toEqual([publish.spanContext().spanId]);
  const common = {
    [names.ATTR_MESSAGING_SYSTEM]: "nats",
    [names.ATTR_MESSAGING_DESTINATION_NAME]: subject,
    [names.ATTR_MESSAGING_MESSAGE_ID]: "order-1",
    [names.ATTR_SERVER_ADDRESS]: "127.0.0.1",
    [names.ATTR_SERVER_PORT]: server.port,
  };
  const operation = (type: string, name: string) => ({
    [names.ATTR_MESSAGING_OPERATION_TYPE]: type,
    [names.ATTR_MESSAGING_OPERATION_NAME]: name,
  });
  const consumed = { ...common, [names.ATTR_MESSAGING_CONSUMER_GROUP_NAME]: "work" };
  expect(publish.attributes).toEqual({ ...common, ...operation("send", "publish") });
  expect(process.attributes).toMatchObject({ ...consumed, ...operation("process", "process") });
  expect(ack.attributes).toMatchObject({ ...consumed, ...operation("settle", "ack") });
});

test("each handler is in its own message's trace, and one without a trace is in nobody's", async () => {
  const t = await traced();
  const expected = new Map<string, string>();
  for (const n of range(30)) {
    await inSpan("job", async () => {
      expected.set(`${n}`, trace.getActiveSpan()!.spanContext().traceId);
      await t.publish(n);
    });
  }
  t.instrumentation.disable();
  await t.publish("untraced");
  const again = instrument();
  cleanup(() => again.disable());
  const seen = new Map<string, string>();
  await inSpan("start-up", () =>
    t.consumer.process(
      async (message) => {
        await sleep(message.seq % 3);
        seen.set(message.string(), trace.getActiveSpan()!.spanContext().traceId);
      },
      { concurrency: 4 },
    ),
  );
  await t.finished();
  expect(seen.delete("untraced")).toBe(true);
  expect(seen).toEqual(expected);
  expect(spans(`process ${t.stream}.u`).map((span) => span.parentSpanContext)).toEqual([undefined]);
});

test("each attempt has a span that ends with it, and a dead letter stays in the trace", async () => {
  const t = await traced();
  await t.publish("x");
  await t.consumer.process((_, { attempt }) => (attempt === 1 ? fail() : never()), {
    ...{ timeout: 20, backoff: [1], maxAttempts: 2, deadLetter: t.deadLetter },
  });
  await t.finished();
  const subject = `${t.stream}.x`;
  expect(
    spans()
      .slice(1)
      .map(({ name, status, attributes }) => [name, status.code, attributes[names.ATTR_ERROR_TYPE]])
      .sort(),
  ).toEqual([
    [`dead-letter ${t.deadLetter}`, SpanStatusCode.UNSET, undefined],
    [`nak ${subject}`, SpanStatusCode.UNSET, undefined],
    [`process ${subject}`, SpanStatusCode.ERROR, "Error"],
    [`process ${subject}`, SpanStatusCode.ERROR, "TimeoutError"],
    [`term ${subject}`, SpanStatusCode.UNSET, undefined],
  ]);
  const [letter] = await t.dead();
  expect(trace.getSpanContext(contextOf({ headers: letter.header }))?.traceId).toBe(
    spans()[0].spanContext().traceId,
  );
});

test("metrics count sends and deliveries, by template and never by subject", async () => {
  const t = await traced({ template: (subject) => (subject.startsWith("JOBS") ? "jobs.{id}" : fail()) });
  await t.publish(1, 2, 3);
  await expect(t.js.publish("no.stream")).rejects.toThrow();
  await t.consumer.process(({ seq }, { attempt }) => seq + attempt === 2 && fail(), {
    key: bySubject,
    backoff: [1],
  });
  await t.finished();
  const points = async (name: string, unit: string) => {
    const { dataPoints, descriptor } = await t.metric(name);
    expect(descriptor.unit).toBe(unit);
    for (const { attributes } of dataPoints)
      expect(Object.keys(attributes)).not.toContain(names.ATTR_MESSAGING_DESTINATION_NAME);
    return dataPoints
      .map(({ attributes, value }: any) => [
        value.count ?? value,
        attributes[names.ATTR_MESSAGING_DESTINATION_TEMPLATE],
        names.ATTR_ERROR_TYPE in attributes,
      ])
      .sort();
  };
  const sends = [
    [1, undefined, true],
    [3, "jobs.{id}", false],
  ];
  expect(await points(names.METRIC_MESSAGING_CLIENT_SENT_MESSAGES, "{message}")).toEqual(sends);
  expect(await points(names.METRIC_MESSAGING_CLIENT_OPERATION_DURATION, "s")).toEqual(sends);
  expect(await points(names.METRIC_MESSAGING_CLIENT_CONSUMED_MESSAGES, "{message}")).toEqual([
    [3, "jobs.{id}", false],
  ]);
  expect(await points(names.METRIC_MESSAGING_PROCESS_DURATION, "s")).toEqual([
    [1, "jobs.{id}", true],
    [3, "jobs.{id}", false],
  ]);
  expect(spans("process jobs.{id}")).toHaveLength(4);
});

test("core publishes and requests carry their context, and leave the caller's headers alone", async () => {
  const t = await traced();
  const given = headers();
  given.set("Traceparent", "stale");
  const carried: (string | undefined)[] = [];
  t.nc.subscribe("ask", {
    callback: (_, message) => {
      carried.push(trace.getSpanContext(contextOf(message))?.spanId);
      message.respond();
    },
  });
  t.nc.publish("ask", "", { headers: given });
  await t.nc.request("ask");
  expect(spans().map(({ name }) => name)).toEqual(["publish ask", "request ask"]);
  expect(carried).toEqual(spans().map((span) => span.spanContext().spanId));
  expect(Object.fromEntries(given)).toEqual({ Traceparent: ["stale"] });
});

test("a message that has a trace context keeps it, and the span of its publish links to that", async () => {
  const t = await traced();
  const [traceId, spanId] = ["ab".repeat(16), "cd".repeat(8)];
  const stored = headers();
  stored.set("traceparent", `00-${traceId}-${spanId}-01`);
  stored.set("baggage", "tenant=acme");
  const baggage = propagation.createBaggage({ relay: { value: "1" } });
  await context.with(propagation.setBaggage(context.active(), baggage), () =>
    inSpan("relay", async () => {
      await t.js.send(`${t.stream}.a`, "", { headers: stored, qos: "non-persistent" });
      await t.js.publish(`${t.stream}.a`, "", { headers: stored });
      t.nc.publish(`${t.stream}.a`, "", { headers: stored });
    }),
  );
  const relay = spans("relay")[0].spanContext().spanId;
  expect(
    spans("publish").map((span) => [
      span.kind,
      span.parentSpanContext?.spanId,
      span.links.map((link) => link.context.spanId),
    ]),
  ).toEqual(Array(3).fill([SpanKind.CLIENT, relay, [spanId]]));
  for (const _ of range(3))
    expect(Object.fromEntries((await t.consumer.next())!.headers!)).toMatchObject(Object.fromEntries(stored));
});

test("an option that is undefined has its default", async () => {
  const t = await traced({ tracerProvider: undefined, meterProvider: undefined, template: undefined });
  await t.publish("x");
  expect(spans().map(({ name }) => name)).toEqual([`publish ${t.stream}.x`]);
});

test("a custom inbox prefix names no span, and requests under a custom API prefix have none", async () => {
  const t = await traced();
  const { nc } = await open(server.url, { user: "guest", pass: "p", inboxPrefix: "my.replies" });
  const jsm = await jetstreamManager(nc, { apiPrefix: "hub" });
  await (await jsm.jetstream().consumers.get(t.stream, "work")).info();
  expect(spans()).toEqual([]);
  for (const subject of ["my.replies.a1", "_INBOX.a1", "my.repliesx", "hub.orders"]) nc.publish(subject);
  t.nc.publish("hub.INFO");
  expect(
    spans().map(({ name, attributes }) => [name, attributes[names.ATTR_MESSAGING_DESTINATION_TEMPORARY]]),
  ).toEqual([
    ["publish", true],
    ["publish", true],
    ["publish my.repliesx", undefined],
    ["publish hub.orders", undefined],
    ["publish hub.INFO", undefined],
  ]);
});

test("a redriven message is still in its publisher's trace", async () => {
  const t = await traced();
  await t.publish("x");
  await t.consumer.process(({ seq }, { deadLetter }) => seq === 1 && deadLetter(), {
    deadLetter: t.deadLetter,
    onError() {},
  });
  await t.finished();
  await inSpan("operator", () => t.js.redrive(t.deadStream));
  await t.finished();
  const published = spans("publish")[0].spanContext().spanId;
  expect(spans("process").map((span) => span.parentSpanContext?.spanId)).toEqual([published, published]);
});

test("a consume callback runs inside its span", async () => {
  const t = await traced();
  await t.publish("x");
  let active: string | undefined;
  await t.consumer.consume({
    callback: (message) => {
      active = trace.getActiveSpan()?.spanContext().spanId;
      message.ack();
    },
  });
  const span = await until(() => spans("process")[0]);
  expect(active).toBe(span.spanContext().spanId);
  expect(span.parentSpanContext?.spanId).toBe(spans("publish")[0].spanContext().spanId);
});

test("it cannot be on twice, and once off it leaves no listener and no header", async () => {
  const t = await traced();
  expect(() => instrument()).toThrow(InvalidOperationError);
  t.instrumentation.disable();
  expect(
    ["tracing:nats-native:publish:start", "tracing:nats-native:process:start", "nats-native:settle"].filter(
      hasSubscribers,
    ),
  ).toEqual([]);
  await inSpan("outer", () => t.publish("x"));
  expect((await t.consumer.next())!.headers?.keys() ?? []).toEqual([]);
});

test("the entry point can be imported and required, and only it loads OpenTelemetry", async () => {
  const result = await runFixture(new URL("fixtures/entry.mjs", import.meta.url), {
    env: { FORCE_COLOR: "0" },
  });
  expect(result).toMatchObject({ status: 0, stdout: "false true function true\n" });
});

test("a batch has one span, linked to its publishers, and a worker's counts are metrics", async () => {
  const t = await traced();
  await inSpan("checkout", () => t.publish(1, 2, 3));
  let inside: string | undefined;
  await t.consumer.processBatch(
    (batch) => {
      inside = trace.getActiveSpan()?.spanContext().spanId;
      if (batch[0].seq === 4) return never();
    },
    { size: 3, wait: 600_000 },
  );
  await t.finished();
  const [span] = spans("process");
  expect([span.name, span.attributes[names.ATTR_MESSAGING_BATCH_MESSAGE_COUNT]]).toEqual([
    `process ${t.stream}`,
    3,
  ]);
  expect(span.spanContext().spanId).toBe(inside);
  const ids = (list) => list.map(({ spanId }) => spanId).sort();
  expect(ids(span.links.map((link) => link.context))).toEqual(
    ids(spans("publish").map((each) => each.spanContext())),
  );

  await t.publish(4, 5, 6, 7);
  const points = async (name: string, by: string) =>
    (await t.metric(name)).dataPoints
      .filter(({ attributes }) => attributes["messaging.nats.stream"] === t.stream)
      .map(({ attributes, value }) => `${attributes[by]} ${value}`)
      .join();
  await until(
    async () =>
      (await points("messaging.nats.worker.held", "messaging.nats.state")) === "waiting 1,inFlight 3",
  );
  expect(await points("messaging.nats.worker.messages", "messaging.nats.outcome")).toBe("completed 3");
  expect(await points("messaging.nats.worker.state", "messaging.nats.state")).toContain("running 1");
  expect(await points("messaging.nats.worker.lag", "messaging.nats.stream")).toBe(`${t.stream} 0`);
  // The worker's reading of the server's clock is behind by the time that a reply took, so an age starts at zero.
  const age = () => points("messaging.nats.worker.oldest_age", "messaging.nats.stream");
  await until(async () => Number((await age()).split(" ")[1]) > 0);
});
