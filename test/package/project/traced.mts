import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { connect, jetstream, jetstreamManager } from "nats-native";
import { instrument } from "nats-native/otel";
import { scenario } from "./scenario.cjs";

const exporter = new InMemorySpanExporter();
instrument({
  tracerProvider: new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
});

void scenario({ connect, jetstream, jetstreamManager }).then(() => {
  const spans = exporter.getFinishedSpans();
  console.log(JSON.stringify(spans.map((span) => span.attributes["messaging.operation.name"])));
});
