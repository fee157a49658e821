// Usage: life.cjs <scene>. What depends on the system: sockets that fail, threads, and the end of a process.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const net = require("node:net");
const { isMainThread, parentPort, Worker, workerData } = require("node:worker_threads");
const client = require("nats-native");
const { MESSAGES, prepare, scenario } = require("./scenario.cjs");

const { connect, liveObjects } = client;
const servers = process.env.NATS_URL;
const timeout = 60_000;

/** A listener on loopback, and the sockets that it has accepted. */
async function listen(onSocket) {
  const sockets = [];
  const server = net.createServer((socket) => {
    sockets.push(socket.on("error", () => {}));
    onSocket?.(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
  return {
    url: `127.0.0.1:${server.address().port}`,
    cut,
    close: () => (cut(), once(server.close(), "close")),
  };
}

const scenes = {
  async reconnect() {
    const proxy = await listen((socket) => {
      const upstream = net.connect(Number(new URL(servers).port), "127.0.0.1").on("error", () => {});
      socket
        .on("close", () => upstream.destroy())
        .pipe(upstream)
        .pipe(socket);
    });
    const nc = await connect({ servers: proxy.url, reconnectTimeWait: 10 });
    nc.subscribe("echo", { callback: (_, msg) => msg.respond(msg.data) });
    // More than the socket's buffers hold, so that writes block.
    const payload = new Uint8Array(1_000_000).fill(7);
    for (let round = 0; round < 3; round++) {
      const statuses = nc.status();
      proxy.cut();
      for await (const { type } of statuses) if (type === "reconnect") break;
      const replies = Array.from({ length: 10 }, () => nc.request("echo", payload, { timeout }));
      for (const { data } of await Promise.all(replies)) assert.equal(Buffer.compare(data, payload), 0);
    }
    await nc.close();
    await proxy.close();
    assert.deepEqual(new Set(Object.values(liveObjects())), new Set([0]));
  },

  async unreachable() {
    const silent = await listen();
    await assert.rejects(connect({ servers: silent.url, timeout: 200 }), client.TimeoutError);
    await silent.close();
    await assert.rejects(connect({ servers: silent.url }), ({ cause }) => cause.code === "ECONNREFUSED");
  },

  // This thread never loads the addon, so a host would unload it as each worker ends.
  async workers() {
    const start = (scene) => new Worker(__filename, { workerData: scene });
    assert.deepEqual(await once(start("consume"), "exit"), [0]);
    const open = start("stayOpen");
    await once(open, "message");
    await open.terminate();
    if (process.versions.bun || process.versions.deno) return; // They do not list their libraries.
    assert.match(process.report.getReport().sharedObjects.join(), /nats.native[\w.]*\.node/);
  },

  consume: () => scenario(client),

  async stayOpen() {
    await (await connect({ servers })).flush();
    parentPort.postMessage("open");
  },

  async exit() {
    const { consumer } = await prepare(client);
    const messages = [];
    for await (const msg of await consumer.fetch({ max_messages: MESSAGES })) messages.push(msg);
    for (const msg of messages) msg.ack();
    process.exit(0);
  },
};

scenes[isMainThread ? process.argv[2] : workerData]().then(() => isMainThread && console.log("done"));
