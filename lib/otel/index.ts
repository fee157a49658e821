// `nats-native/otel`. Nothing else imports this folder, so `@opentelemetry/api` is needed only by those who do.
export { instrument } from "./instrument";
export type { Instrumentation, InstrumentOptions } from "./instrument";
export { contextOf } from "./propagation";
