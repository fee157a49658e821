// A NestJS microservice on JetStream, with retries, dead letters and a graceful shutdown. SIGTERM or Ctrl-C stops it.
// In a clone: npm run example:nest
import "reflect-metadata";
import { setTimeout as sleep } from "node:timers/promises";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { Ctx, EventPattern, type MicroserviceOptions, Payload } from "@nestjs/microservices";
import { connect, jetstreamManager } from "nats-native";
import { type JetStreamContext, JetStreamServer, KeepErrors } from "./jetstream-server.mjs";

interface Payment {
  cents: number;
  flaky?: boolean;
}

@Controller()
class Payments {
  @EventPattern<string>("example.payments.*", { concurrency: 8 })
  async charge(@Payload() payment: Payment, @Ctx() { message, worker }: JetStreamContext): Promise<void> {
    if (payment.cents < 0) throw new RangeError("the amount is negative");
    if (payment.flaky && worker.attempt === 1) throw new Error("the bank is busy");
    console.log(`charging ${message.subject}`);
    await sleep(500, undefined, { signal: worker.signal });
    console.log(`charged ${message.subject} on attempt ${worker.attempt}`);
  }
}

@Module({ controllers: [Payments] })
class App {}

const nc = await connect({
  servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222",
  maxReconnectAttempts: -1,
});
const jsm = await jetstreamManager(nc);
await jsm.streams.add({ name: "EXAMPLE_PAYMENTS", subjects: ["example.payments.*"] });
await jsm.streams.add({ name: "EXAMPLE_DEAD_PAYMENTS", subjects: ["example.dead.payments"] });

const strategy = new JetStreamServer(nc, {
  stream: "EXAMPLE_PAYMENTS",
  service: "billing",
  maxAttempts: 3,
  backoff: [100],
  deadLetter: "example.dead.payments",
  onError: (error, { subject }) => console.log(`${subject} failed: ${error.message}`),
  stopTimeout: 20_000,
});
const app = await NestFactory.createMicroservice<MicroserviceOptions>(App, { strategy, logger: ["error"] });
app.useGlobalFilters(new KeepErrors());
for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => void app.close());
await app.listen();

const js = jsm.jetstream();
await js.send("example.payments.ada", JSON.stringify({ cents: 1999 }));
await js.send("example.payments.bob", JSON.stringify({ cents: 500, flaky: true }));
await js.send("example.payments.eve", JSON.stringify({ cents: -1 }));
