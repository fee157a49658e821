// What a server, or something that is not one, may send.
import fc from "fast-check";
import { connect, type Msg } from "nats-native";
import { afterEach, describe, expect, it } from "vitest";
import { messageFrame, type MockClient, startMockServer, until } from "../support/index.js";
import { nothingLive, open } from "./setup.js";

async function subscribed() {
  const mock = await startMockServer();
  const { nc, statuses, seen } = await open(mock, { maxReconnectAttempts: -1 });
  const got: Msg[] = [];
  nc.subscribe(">", { callback: (_, message) => void got.push(message) });
  const client = await mock.client();
  const { sid } = await client.next("SUB");
  return { mock, nc, statuses, seen, got, client, sid };
}

/** Long enough for the bytes to be read by themselves, as a rule. Nothing asserted depends on that. */
async function sendApart(client: MockClient, ...parts: (string | Uint8Array)[]) {
  for (const part of parts) {
    client.send(part);
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
}

describe("the handshake", () => {
  afterEach(nothingLive);
  const INFO = 'INFO {"version":"2.10.27","max_payload":1024,"headers":true}';
  const attempt = async (onConnection: (client: MockClient) => unknown, options = {}) => {
    const mock = await startMockServer({ info: false, onConnection });
    await (await connect({ servers: mock.url, reconnect: false, ...options })).close();
  };

  it("finds a CRLF that is split across reads", () =>
    attempt((client) => sendApart(client, `${INFO}\r`, "\n")));

  it("allows +OK, PING and INFO ahead of the first PONG", () =>
    attempt((client) => client.send(`${INFO}\r\n+OK\r\nPING\r\n${INFO}\r\n`)));

  it("takes an INFO of any usual size, and whatever fields nats.js takes", async () => {
    const connect_urls = Array.from({ length: 3000 }, (_, port) => `127.0.0.1:${port + 1}`);
    const odd = { port: "4222", client_id: -1, nonce: 5, max_payload: undefined, tls_required: 0 };
    await attempt((client) => client.sendInfo({ connect_urls, ...odd }), { ignoreClusterUpdates: true });
    await attempt((client) => client.send(`${INFO.replace("INFO ", "info\t")}\r\n`));
  });

  it.each([
    ["a long -ERR", `${INFO}\r\n-ERR '${"x".repeat(1000)} end'\r\n`, /^x{1000} end$/],
    [
      "an -ERR in the same read as INFO",
      `${INFO}\r\n-ERR 'maximum connections exceeded'\r\n`,
      /maximum connections/,
    ],
    ["an empty INFO", `INFO\r\nPONG\r\n${INFO}\r\n`, /malformed INFO/],
    ["an INFO that is not JSON", "INFO {{{\r\n", /malformed INFO/],
    ["another protocol", "HTTP/1.1 400 Bad Request\r\n", /INFO/],
    ["a greeting without end", "x".repeat(1 << 20), /too long/i],
    ["an answer without end", `${INFO}\r\n${"x".repeat(1 << 20)}`, /too long/i],
    ["endless +OK", `${INFO}\r\n${"+OK\r\n".repeat(1000)}`, /PONG/],
  ])("fails on %s", async (_, bytes, message) => {
    await expect(attempt((client) => client.send(bytes))).rejects.toThrow(message);
  });

  it("takes nothing that came in clear behind an INFO that asks for TLS", async () => {
    const injected = `${INFO.replace("{", '{"tls_required":true,')}\r\nPONG\r\n`;
    await expect(attempt((client) => client.send(injected))).rejects.toThrow(/instead of 'a TLS handshake'/);
  });

  it("parses what comes in the same read as the last PONG", async () => {
    const mock = await startMockServer({
      info: { version: "2.10.27" },
      onCommand: ({ op }, client) => (op === "PING" && client.send("PONG\r\nPING\r\n"), false),
    });
    const { nc } = await open(mock);
    await (await mock.client()).next("PONG");
    await nc.close();
  });

  it("times out when the peer asks for TLS and falls silent", async () => {
    const silent = attempt((client) => client.sendInfo({ tls_required: true }), { timeout: 300 });
    await expect(silent).rejects.toMatchObject({ name: "TimeoutError" });
  });

  it("goes on trying a first connect after failed handshakes", async () => {
    let count = 0;
    const options = { reconnect: true, waitOnFirstConnect: true, reconnectTimeWait: 5, reconnectJitter: 0 };
    await attempt((client) => (++count < 3 ? client.close() : client.sendInfo()), options);
    expect(count).toBe(3);
  });
});

describe("frames", () => {
  it.each(
    [
      "BOGUS\r\n",
      "MSG a\r\n",
      "MSG a x 1\r\na\r\n",
      "MSG a 1 -1\r\n",
      "MSG a 1 2147483647\r\n",
      "MSG a 1 4294967297\r\na\r\n",
      "MSG a 1 b c d e f 1\r\n",
      "HMSG a 1 9 3\r\nabc\r\n",
      "INFO nonsense\r\n",
      `MSG ${"a".repeat(2 << 20)}`,
    ].map((bytes) => [JSON.stringify(bytes.slice(0, 30)), bytes]),
  )("reports %s and reconnects", async (_, bytes) => {
    const { client, seen, got } = await subscribed();
    client.send(bytes);
    expect(await seen("error")).toMatchObject({ error: { natsStatus: expect.stringMatching(/^NATS_/) } });
    await seen("reconnect");
    expect(got).toEqual([]);
  });

  it("delivers nothing of a large message that is cut short", async () => {
    const { client, seen, got, sid } = await subscribed();
    client.send(messageFrame({ subject: "a", sid, data: Buffer.alloc(200_000) }).subarray(0, 150_000));
    client.close();
    await seen("reconnect");
    expect(got).toEqual([]);
  });

  it("reports an unknown -ERR and stays connected", async () => {
    const { client, nc, seen, mock } = await subscribed();
    client.send("-ERR 'maximum subscriptions exceeded'\r\n");
    await seen("error");
    await nc.flush();
    expect(mock.clients).toHaveLength(1);
  });

  it("keeps a subject and reply of over 4 KiB whose payload comes later", async () => {
    const { client, got, sid } = await subscribed();
    const [subject, reply] = ["s".repeat(5000), "r".repeat(5000)];
    await sendApart(client, `MSG ${subject} ${sid} ${reply} 2\r\n`, "h", "i\r\n");
    await until(() => got[0]);
    expect([got[0].subject, got[0].reply, got[0].string()]).toEqual([subject, reply, "hi"]);
  });

  it("decodes any messages, wherever they are split, and whatever their ack subject", async () => {
    const { client, got, sid } = await subscribed();
    const token = fc.stringMatching(/^[a-z0-9é😀_-]{1,20}$/u);
    const number = fc.oneof(
      fc.bigInt(0n, 2n ** 70n).map(String),
      fc.nat().map(String),
      token,
      fc.constant(""),
    );
    const message = fc.record({
      subject: token,
      reply: fc.oneof(
        fc.constant(""),
        token,
        fc.array(number, { maxLength: 12, size: "max" }).map((all) => `$JS.ACK.${all.join(".")}`),
      ),
      value: fc.option(token, { nil: undefined }),
      data: fc
        .oneof(fc.nat(40), fc.nat(5000), fc.nat(150_000))
        .map((size) => Buffer.alloc(size, `\r\n${size}`)),
    });
    const property = fc.asyncProperty(
      fc.array(message, { minLength: 1 }),
      fc.array(fc.nat(300), { maxLength: 4 }),
      async (sent, cuts) => {
        let rest = Buffer.concat(
          sent.map((each) =>
            messageFrame({ ...each, sid, headers: each.value && `NATS/1.0\r\nk: ${each.value}\r\n\r\n` }),
          ),
        );
        for (const cut of cuts) {
          await sendApart(client, rest.subarray(0, cut));
          rest = rest.subarray(cut);
        }
        client.send(rest);
        await until(() => got.length === sent.length, { interval: 1 });
        got.splice(0).forEach((each, index) => {
          const { subject, reply, value, data } = sent[index];
          expect([each.subject, each.reply, each.headers?.get("k"), data.equals(each.data)]).toEqual([
            subject,
            reply,
            value,
            true,
          ]);
        });
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });

  it("delivers the payload behind headers of any bytes", async () => {
    const { client, got, sid } = await subscribed();
    const blocks = fc.sample(
      fc.array(fc.constantFrom("NATS/1.0", " 503", "\r\n", ":", "k", "\0", "\n", " "), { minLength: 1 }),
      { seed: 2, numRuns: 200 },
    );
    for (const block of blocks) client.deliver({ subject: "a", sid, headers: block.join(""), data: "body" });
    await until(() => got.length === blocks.length);
    expect(new Set(got.map((each) => each.string()))).toEqual(new Set(["body"]));
  });

  it("works again after any damage to a frame", async () => {
    const mock = await startMockServer();
    const { nc } = await open(mock, { maxReconnectAttempts: -1, reconnectTimeWait: 1 });
    nc.subscribe("a", { callback: () => {} });
    const frame = messageFrame({
      subject: "a",
      sid: 1,
      reply: "$JS.ACK.s.c.1.2.3.4.5",
      headers: "NATS/1.0\r\n\r\n",
      data: "x",
    });
    const damages = fc.sample(
      fc.tuple(fc.nat(frame.length - 1), fc.constantFrom(...Buffer.from("\0\r\n 9.-"))),
      { seed: 3, numRuns: 40 },
    );
    for (const [index, [at, byte]] of damages.entries()) {
      const client = await mock.client(index);
      await client.next("SUB");
      client.send(Buffer.from(frame).fill(byte, at, at + 1));
      client.close();
    }
    await (await mock.client(damages.length)).next("SUB");
    await until(() => nc.flush().then(() => true));
  });
});
