import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { diag, type MeterProvider, metrics, trace, type TracerProvider } from "@opentelemetry/api";
import { InvalidOperationError } from "@nats-io/nats-core";
import { VERSION } from "../util/version";
import { checkFunction, checkOptions } from "../util/arguments";
import { createInstruments } from "./conventions";
import { Recorder } from "./recorder";

/** Options of {@link instrument}. */
export interface InstrumentOptions {
  /** The global one by default. */
  tracerProvider?: TracerProvider;
  /** The global one by default, which must be registered by then. */
  meterProvider?: MeterProvider;
  /** Maps a subject to one of a few templates, such as `orders.{id}`, to name spans and to label metrics. */
  template?: (subject: string) => string | undefined;
}

/** What {@link instrument} has switched on. */
export interface Instrumentation {
  /** Switches it off. Spans that are open then are never ended. */
  disable(): void;
}

let active: Instrumentation | undefined;

/**
 * Records spans and metrics for every connection of this thread, and carries trace context in message headers.
 *
 * @throws InvalidOperationError if it is on already, which would record everything twice.
 */
export function instrument(options?: InstrumentOptions): Instrumentation {
  const { tracerProvider = trace, meterProvider = metrics, template } = checkOptions("options", options);
  if (template !== undefined) checkFunction("template", template);
  if (active) throw new InvalidOperationError("instrument() has been called already: disable() that first");
  const meter = meterProvider.getMeter("nats-native", VERSION);
  const instruments = createInstruments(meter);
  const recorder = new Recorder(tracerProvider.getTracer("nats-native", VERSION), instruments, (subject) =>
    guarded(() => template?.(subject)),
  );

  const listeners: [string, (event: unknown) => void][] = [];
  const on = <Event>(name: string, listener: (event: Event) => void): void => {
    listeners.push([name, (event) => guarded(() => listener(event as Event))]);
  };
  on("tracing:nats-native:publish:start", recorder.startPublish.bind(recorder));
  on("tracing:nats-native:process:start", recorder.startProcess.bind(recorder));
  on("nats-native:settle", recorder.settle.bind(recorder));
  on("tracing:nats-native:batch:start", recorder.startBatch.bind(recorder));
  on("tracing:nats-native:dead-letter:start", recorder.startDeadLetter.bind(recorder));
  on("nats-native:outcome", recorder.count.bind(recorder));
  const observed = [instruments.held, instruments.lag, instruments.oldest, instruments.state];
  meter.addBatchObservableCallback(recorder.observe, observed);
  for (const name of ["publish", "process", "batch", "dead-letter"]) {
    // At `end`, only a synchronous call has its outcome.
    on(`tracing:nats-native:${name}:end`, (event: object) => {
      if ("result" in event || "error" in event) recorder.end(event);
    });
    on(`tracing:nats-native:${name}:asyncStart`, recorder.end.bind(recorder));
  }
  for (const [name, listener] of listeners) subscribe(name, listener);

  const instrumentation: Instrumentation = {
    disable() {
      for (const [name, listener] of listeners.splice(0)) unsubscribe(name, listener);
      meter.removeBatchObservableCallback(recorder.observe, observed);
      if (active === instrumentation) active = undefined;
    },
  };
  return (active = instrumentation);
}

/** What a channel's subscriber throws becomes an uncaught exception, and telemetry must not end the process. */
function guarded<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    diag.error("nats-native/otel could not record an operation", error);
    return undefined;
  }
}
