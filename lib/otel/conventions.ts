// The names that OpenTelemetry's semantic conventions for messaging give to things.
import type {
  Attributes,
  Counter,
  Histogram,
  Meter,
  ObservableGauge,
  ObservableUpDownCounter,
} from "@opentelemetry/api";

/** One messaging operation. */
export interface Operation {
  type: "send" | "process" | "settle";
  name: string;
  subject: string;
  template: string | undefined;
  /** Host and port. */
  server: string;
  consumer?: string;
  /** Whether the consumer is durable. Any other may have a generated name, which must not label a metric. */
  durable?: boolean;
  /** The subject is an inbox, of which there are too many to name spans after. */
  temporary?: boolean;
}

export interface Description {
  spanName: string;
  /** The attributes that have few values, for metrics. */
  common: Attributes;
  /** All attributes, for the span. */
  attributes: Attributes;
}

export interface Instruments {
  sent: Counter;
  consumed: Counter;
  operationDuration: Histogram;
  processDuration: Histogram;
  outcomes: Counter;
  held: ObservableUpDownCounter;
  lag: ObservableGauge;
  oldest: ObservableGauge;
  state: ObservableGauge;
}

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

export function describe(operation: Operation): Description {
  const { type, name, subject, template, server, consumer, durable, temporary } = operation;
  const address = /^\[?(.+?)\]?:(\d+)$/.exec(server);
  const common: Attributes = {
    "messaging.system": "nats",
    "messaging.operation.type": type,
    "messaging.operation.name": name,
    ...(template && { "messaging.destination.template": template }),
    ...(durable && { "messaging.consumer.group.name": consumer }),
    ...(address && { "server.address": address[1], "server.port": Number(address[2]) }),
  };
  const destination = template || (temporary ? "" : subject);
  return {
    spanName: destination ? `${name} ${destination}` : name,
    common,
    attributes: {
      ...common,
      ...(consumer && { "messaging.consumer.group.name": consumer }),
      "messaging.destination.name": subject,
      ...(temporary && { "messaging.destination.temporary": true }),
    },
  };
}

/** The attributes of a worker's counts. */
export function describeWorker({
  stream,
  consumer,
  durable,
}: {
  stream: string;
  consumer: string;
  durable: boolean;
}): Attributes {
  return {
    "messaging.system": "nats",
    "messaging.nats.stream": stream,
    ...(durable && { "messaging.consumer.group.name": consumer }),
  };
}

export function createInstruments(meter: Meter): Instruments {
  const counter = (name: string, description: string): Counter =>
    meter.createCounter(name, { description, unit: "{message}" });
  const duration = (name: string, description: string): Histogram =>
    meter.createHistogram(name, { description, unit: "s", advice: { explicitBucketBoundaries: SECONDS } });
  return {
    sent: counter("messaging.client.sent.messages", "Messages that the client tried to send."),
    consumed: counter("messaging.client.consumed.messages", "Deliveries that were handed to a handler."),
    operationDuration: duration("messaging.client.operation.duration", "How long a send took."),
    processDuration: duration("messaging.process.duration", "How long a handler took."),
    outcomes: counter("messaging.nats.worker.messages", "What workers and receivers did with messages."),
    held: meter.createObservableUpDownCounter("messaging.nats.worker.held", {
      description: "Messages that workers and receivers hold.",
      unit: "{message}",
    }),
    lag: meter.createObservableGauge("messaging.nats.worker.lag", {
      description: "Messages that the server has yet to deliver to a worker's consumer.",
      unit: "{message}",
    }),
    oldest: meter.createObservableGauge("messaging.nats.worker.oldest_age", {
      description: "The age of the oldest message that workers and receivers hold.",
      unit: "s",
    }),
    state: meter.createObservableGauge("messaging.nats.worker.state", {
      description: "Workers and receivers in each state.",
      unit: "{worker}",
    }),
  };
}
