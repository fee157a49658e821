// A request through NestJS's own NATS transport. The decorators are applied by hand, since this is not compiled.
import "reflect-metadata";
import { liveObjects } from "@nats-io/transport-node";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ClientProxyFactory, MessagePattern, Transport } from "@nestjs/microservices";
import { firstValueFrom } from "rxjs";

class Sums {
  add(numbers) {
    return numbers.reduce((sum, each) => sum + each);
  }
}
MessagePattern("add")(Sums.prototype, "add", Object.getOwnPropertyDescriptor(Sums.prototype, "add"));
Controller()(Sums);
class App {}
Module({ controllers: [Sums] })(App);

const settings = { transport: Transport.NATS, options: { servers: [process.env.NATS_URL] } };
const app = await NestFactory.createMicroservice(App, { ...settings, logger: false });
await app.listen();
await app.unwrap().flush();
const client = ClientProxyFactory.create(settings);
const sum = await firstValueFrom(client.send("add", [1, 2, 3]));
console.log(JSON.stringify({ sum, nativeConnections: liveObjects().connections }));
await Promise.all([client.close(), app.close()]);
