import {
  type Attributes,
  type BatchObservableResult,
  type Context,
  context,
  isSpanContextValid,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
  type Tracer,
} from "@opentelemetry/api";
import type { PublishContext } from "../client/connection/diagnostics";
import { asError } from "../binding/errors/status";
import type { ProcessContext, SettleEvent } from "../client/jetstream/diagnostics";
import type { DeadLetterContext } from "../patterns/dead-letters/diagnostics";
import type { Delivery, JsMsg } from "../client/jetstream/acks/message";
import type { HealthState } from "../patterns/health";
import {
  type BatchTraceContext,
  type Counted,
  type OutcomeEvent,
  running,
} from "../patterns/worker/diagnostics";
import { describe, describeWorker, type Description, type Instruments, type Operation } from "./conventions";
import { contextOf, headersOf, inject } from "./propagation";

const STATES: HealthState[] = ["running", "paused", "standby", "stalled", "disconnected", "closed"];

interface Open {
  span: Span;
  common: Attributes;
  started: number;
  type: "send" | "process";
}

/** Turns what is announced on the channels into spans and measurements. */
export class Recorder {
  private readonly open = new WeakMap<object, Open>();
  /** The context of each message's latest handler, which its settlement follows. */
  private readonly handled = new WeakMap<JsMsg, Context>();

  constructor(
    private readonly tracer: Tracer,
    private readonly instruments: Instruments,
    private readonly templateOf: (subject: string) => string | undefined,
  ) {}

  startPublish(event: PublishContext): void {
    const { kind, subject, server, headers, temporary, internal } = event;
    if (internal) return;
    const name = kind === "request" ? "request" : "publish";
    const template = this.templateOf(subject);
    const { spanName, common, attributes } = describe({
      type: "send",
      name,
      subject,
      template,
      server,
      temporary,
    });
    // A trace context that the message already has is its creation context. The conventions say to keep it, to link
    // to it, and to give a span that is not the creation context the kind CLIENT.
    const creation = trace.getSpanContext(contextOf(event));
    const kept = creation !== undefined && isSpanContextValid(creation);
    const options = kept
      ? { kind: SpanKind.CLIENT, links: [{ context: creation }] }
      : { kind: SpanKind.PRODUCER };
    const span = this.tracer.startSpan(spanName, { ...options, attributes });
    this.open.set(event, { span, common, started: performance.now(), type: "send" });
    if (!kept) inject(trace.setSpan(context.active(), span), headers);
  }

  startProcess(event: ProcessContext): void {
    const { message } = event;
    const { spanName, common, attributes } = this.describeDelivery("process", "process", event);
    const carried = contextOf(message);
    const creation = trace.getSpanContext(carried);
    const links = creation ? [{ context: creation }] : [];
    const span = this.tracer.startSpan(spanName, { kind: SpanKind.CONSUMER, attributes, links }, carried);
    this.enter(event, [message], span, trace.setSpan(carried, span), common);
  }

  /** A batch has no one parent, so its span links to the span of each message's publisher. */
  startBatch(event: BatchTraceContext): void {
    const { messages, server } = event;
    const { stream, consumer } = messages[0].info;
    const { spanName, common } = describe({
      type: "process",
      name: "process",
      subject: stream,
      template: undefined,
      server,
      consumer,
      durable: (messages[0] as Delivery).fromDurable,
    });
    const attributes = {
      ...common,
      "messaging.consumer.group.name": consumer,
      "messaging.nats.stream": stream,
      "messaging.batch.message_count": messages.length,
    };
    const links = messages
      .flatMap((message) => trace.getSpanContext(contextOf(message)) ?? [])
      .map((context) => ({ context }));
    const span = this.tracer.startSpan(spanName, { kind: SpanKind.CONSUMER, attributes, links, root: true });
    this.enter(event, messages, span, trace.setSpan(context.active(), span), common);
  }

  startDeadLetter(event: DeadLetterContext): void {
    const { message, subject, server } = event;
    const template = this.templateOf(subject);
    const { spanName, common, attributes } = describe({
      type: "send",
      name: "dead-letter",
      subject,
      template,
      server,
    });
    const parent = this.handled.get(message) ?? contextOf(message);
    const span = this.tracer.startSpan(spanName, { kind: SpanKind.PRODUCER, attributes }, parent);
    this.open.set(event, { span, common, started: performance.now(), type: "send" });
  }

  count(event: OutcomeEvent): void {
    this.instruments.outcomes.add(event.count, {
      ...describeWorker(event),
      "messaging.nats.outcome": event.outcome,
    });
  }

  readonly observe = (result: BatchObservableResult): void => {
    const { held, lag, oldest, state } = this.instruments;
    const byLabels = new Map<string, Counted[]>();
    for (const each of running) {
      const key = `${each.stream} ${each.durable ? each.consumer : ""}`;
      byLabels.set(key, [...(byLabels.get(key) ?? []), each]);
    }
    for (const workers of byLabels.values()) {
      const labels = describeWorker(workers[0]);
      const healths = workers.map((each) => each.health());
      for (const name of ["waiting", "inFlight"] as const) {
        const sum = workers.reduce((total, each) => total + each.stats()[name], 0);
        result.observe(held, sum, { ...labels, "messaging.nats.state": name });
      }
      result.observe(lag, Math.max(...healths.map(({ pending }) => pending)), labels);
      result.observe(oldest, Math.max(...healths.map((health) => health.oldest)) / 1000, labels);
      // Every state is observed, since a gauge that is left out keeps its last value.
      for (const name of STATES) {
        const count = healths.filter((health) => health.state === name).length;
        result.observe(state, count, { ...labels, "messaging.nats.state": name });
      }
    }
  };

  private enter(
    event: ProcessContext | BatchTraceContext,
    messages: readonly JsMsg[],
    span: Span,
    inside: Context,
    common: Attributes,
  ): void {
    // A retry in place is the same delivery.
    const first = messages.filter((message) => !this.handled.has(message)).length;
    if (first > 0) this.instruments.consumed.add(first, common);
    for (const message of messages) this.handled.set(message, inside);
    this.open.set(event, { span, common, started: performance.now(), type: "process" });
    const outer = event.around;
    event.around = (run) => context.with(inside, outer ? () => outer(run) : run);
  }

  /** Ends what a `start` method began, once. */
  end(event: object): void {
    const open = this.open.get(event);
    if (!open) return;
    this.open.delete(event);
    const { span, type } = open;
    let { common } = open;
    // The id of a JetStream publish is in the headers only by now.
    const id = type === "send" && (event as Partial<PublishContext>).headers?.get("Nats-Msg-Id");
    if (id) span.setAttribute("messaging.message.id", id);
    if ("error" in event) {
      const error = asError(event.error);
      common = { ...common, "error.type": error.name };
      span.setAttribute("error.type", error.name);
      span.recordException(error);
      span.setStatus({ code: SpanStatusCode.ERROR, message: error.message });
    }
    span.end();
    const { sent, operationDuration, processDuration } = this.instruments;
    const seconds = (performance.now() - open.started) / 1000;
    (type === "send" ? operationDuration : processDuration).record(seconds, common);
    if (type === "send") sent.add(1, common);
  }

  settle(event: SettleEvent): void {
    const { message, settlement } = event;
    const { spanName, attributes } = this.describeDelivery("settle", settlement, event);
    const parent = this.handled.get(message) ?? contextOf(message);
    this.tracer.startSpan(spanName, { kind: SpanKind.CLIENT, attributes }, parent).end();
  }

  private describeDelivery(type: Operation["type"], name: string, event: ProcessContext): Description {
    const { message, server } = event;
    const { subject, info } = message;
    const template = this.templateOf(subject);
    const description = describe({
      type,
      name,
      subject,
      template,
      server,
      consumer: info.consumer,
      durable: (message as Delivery).fromDurable,
    });
    const id = headersOf(message)?.get("Nats-Msg-Id");
    Object.assign(description.attributes, id && { "messaging.message.id": id }, {
      "messaging.nats.stream": info.stream,
      "messaging.nats.message.sequence": info.streamSequence,
      "messaging.nats.message.delivery_count": info.deliveryCount,
    });
    return description;
  }
}
