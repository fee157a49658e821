import { createPrivateKey } from "node:crypto";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { createServer } from "node:tls";
import { once } from "node:events";
import { beforeAll, expect, test } from "vitest";
import {
  type Certificates,
  cleanup,
  type Identity,
  makeCertificates,
  type NatsServer,
  runFixture,
  startMockServer,
  startProxy,
  startServer,
  tempDir,
  tlsConfig,
  until,
  unusedPort,
} from "../support/index.js";
import { type Client, failure, native, onBoth, watch } from "./clients.js";

const SECRET = { user: "me", pass: "hunter2" };

let certs: Certificates;
let server: NatsServer;
let mutual: NatsServer;
let ca: string;

const serve = (identity: Identity, options?: Parameters<typeof tlsConfig>[1], more = "") =>
  startServer({ jetstream: false, config: tlsConfig(identity, options) + more });

beforeAll(async () => {
  certs = await makeCertificates();
  ca = certs.ca.cert;
  server = await serve(certs.server);
  mutual = await serve(certs.server, { clientCa: certs.ca });
});

/** The TLS version of a connection that has carried a message of many records, as the server saw it. */
async function versionOf(
  { connect }: Client,
  target: NatsServer,
  tls: object | null | undefined,
  host = "localhost",
) {
  const nc = await connect({ servers: `${host}:${target.port}`, tls });
  const payload = "x".repeat(200_000);
  const subject = native.createInbox();
  nc.subscribe(subject, { callback: (_, m) => void m.respond(m.data) });
  expect((await nc.request(subject, payload, { timeout: 50_000 })).string()).toBe(payload);
  return (await target.connz({ cid: nc.info!.client_id })).connections[0].tls_version;
}

test("a CA is taken from a file, a string, a Buffer or a list", async () => {
  const ways = [
    { caFile: certs.ca.certFile },
    { ca },
    { ca: Buffer.from(ca) },
    { ca: [certs.otherCa.cert, ca] },
  ];
  const result = await onBoth((client) => Promise.all(ways.map((tls) => versionOf(client, server, tls))));
  expect(result).toEqual(["1.3", "1.3", "1.3", "1.3"]);
});

test("maxVersion and rejectUnauthorized are honoured", async () => {
  const result = await onBoth(async (client) => [
    await versionOf(client, server, { ca, maxVersion: "TLSv1.2" }),
    await versionOf(client, server, { rejectUnauthorized: false }),
  ]);
  expect(result).toEqual(["1.2", "1.3"]);
});

test("mutual TLS works through an intermediate, from files, from memory and with an encrypted key", async () => {
  const { cert, key, certFile, keyFile } = certs.client;
  const locked = createPrivateKey(key).export({
    type: "pkcs8",
    format: "pem",
    cipher: "aes-128-cbc",
    passphrase: "open",
  });
  const ways = [
    { certFile, keyFile },
    { cert, key },
    { cert, key: locked, passphrase: "open" },
  ];
  const result = await onBoth((client) =>
    Promise.all(ways.map((tls) => versionOf(client, mutual, { ca, ...tls }))),
  );
  expect(result).toEqual(["1.3", "1.3", "1.3"]);
});

test("a server that demands a certificate turns away a client without one", async () => {
  const error = await failure(native.connect({ servers: mutual.url, tls: { ca } }));
  expect(error).toBeInstanceOf(native.ConnectionError);
});

test("handshakeFirst connects without a byte in clear", async () => {
  const first = await serve(certs.server, { handshakeFirst: true });
  const tls = { ca, handshakeFirst: true };
  expect(await onBoth((client) => versionOf(client, first, tls))).toBe("1.3");
  const proxy = await startProxy(first);
  await native.connect({ servers: proxy.url, tls, ...SECRET });
  expect(proxy.wire() + proxy.wire("toClient")).not.toMatch(/INFO \{|CONNECT|hunter2/);
});

test.each([
  ["wrongHost", "ca", "ERR_TLS_CERT_ALTNAME_INVALID"],
  ["expired", "ca", "CERT_HAS_EXPIRED"],
  ["server", "otherCa", "UNABLE_TO_VERIFY_LEAF_SIGNATURE"],
] as const)("the %s certificate under %s fails with %s, before any credentials", async (name, root, code) => {
  const received: Buffer[] = [];
  const listener = createServer(certs[name], (socket) => {
    socket.on("data", (data) => received.push(data)).on("error", () => {});
    socket.write('INFO {"version":"2.10.0","max_payload":1024,"tls_required":true}\r\n');
  });
  const port = await unusedPort();
  await once(listener.listen(port, "127.0.0.1"), "listening");
  cleanup(() => listener.close());
  const real = name === "server" ? server : await serve(certs[name]);
  const result = await onBoth(async ({ connect }) => {
    const tls = { ca: certs[root].cert };
    const errors: any[] = [
      await failure(connect({ servers: `localhost:${real.port}`, tls, ...SECRET })),
      await failure(
        connect({ servers: `localhost:${port}`, tls: { ...tls, handshakeFirst: true }, ...SECRET }),
      ),
    ];
    return errors.map((error) => error.code);
  });
  expect(result).toEqual([code, code]);
  await new Promise((resolve) => listener.close(resolve));
  expect(received).toEqual([]);
});

test("servername and checkServerIdentity decide which name is expected", async () => {
  const named = await serve(certs.wrongHost);
  const result = await onBoth(async (client) => {
    const checkServerIdentity = (name: string, { subject }: any) =>
      new RangeError(`${name} is not ${subject.CN}`);
    return [
      await versionOf(client, named, { ca, servername: "wrong.example" }),
      await versionOf(client, named, { ca, checkServerIdentity() {} }),
      await failure(versionOf(client, server, { ca, checkServerIdentity })),
    ];
  });
  expect(result).toEqual(["1.3", "1.3", { error: "RangeError", message: "localhost is not server" }]);
});

test("a server dialled by address passes with that address, or on loopback with localhost", async () => {
  for (const name of ["127.0.0.1", "localhost"]) {
    expect(await versionOf(native, await serve(await certs.issue([name])), { ca }, "127.0.0.1")).toBe("1.3");
  }
});

test("where TLS is optional it is used, unless `tls` is null", async () => {
  const optional = await serve(certs.server, {}, "allow_non_tls: true");
  const result = await onBoth(async (client) => [
    await versionOf(client, optional, { ca }),
    await versionOf(client, optional, null),
    ((await failure(versionOf(client, optional, undefined))) as any).code,
  ]);
  expect(result).toEqual(["1.3", undefined, "UNABLE_TO_VERIFY_LEAF_SIGNATURE"]);
});

test("where TLS is asked for, a server without it is sent nothing, also at a reconnect", async () => {
  const plain = await startMockServer();
  const refusal = { error: "ConnectionError", message: "server does not support 'tls'" };
  expect(await onBoth(({ connect }) => failure(connect({ servers: plain.url, tls: {}, ...SECRET })))).toEqual(
    refusal,
  );
  const byScheme = await failure(native.connect({ servers: `tls://me:hunter2@127.0.0.1:${plain.port}` }));
  expect(byScheme.message).toBe(refusal.message);

  const nc = await native.connect({ servers: server.url, tls: { ca }, maxReconnectAttempts: 1, ...SECRET });
  nc.setServers([plain.url]);
  await nc.reconnect();
  expect(await nc.closed()).toMatchObject({ message: refusal.message });
  await until(() => plain.clients.length === 4 && plain.clients.every((client) => client.closed));
  expect(plain.clients.map((client) => client.bytes().length)).toEqual([0, 0, 0, 0]);
});

test("files are read again at each reconnect, and one that is missing is named", async () => {
  const result = await onBoth(async ({ connect }) => {
    const caFile = join(tempDir(), "ca.pem");
    const options = { servers: server.url, tls: { caFile }, reconnectTimeWait: 5, reconnectJitterTLS: 0 };
    const missing = await failure(connect(options));
    copyFileSync(certs.ca.certFile, caFile);
    const nc = await connect({ ...options, maxReconnectAttempts: 1 });
    const events = watch(nc.status());
    await nc.reconnect();
    await until(() => events.some(({ type }) => type === "reconnect"));
    copyFileSync(certs.otherCa.certFile, caFile);
    await nc.reconnect();
    return [missing.name, missing.message.includes(caFile), ((await nc.closed()) as any).code];
  });
  expect(result).toEqual(["ConnectionError", true, "UNABLE_TO_VERIFY_LEAF_SIGNATURE"]);
});

test.each([
  [false, "UNABLE_TO_VERIFY_LEAF_SIGNATURE"],
  [true, "connected"],
])("Node's roots apply, with NODE_EXTRA_CA_CERTS (%s)", async (extra, outcome) => {
  const { stdout, status } = await runFixture(new URL("fixtures/default-roots.mjs", import.meta.url), {
    args: [`localhost:${server.port}`],
    env: { NODE_EXTRA_CA_CERTS: extra ? certs.ca.certFile : undefined },
  });
  expect([stdout, status]).toEqual([`${outcome}\n${outcome}\n`, 0]);
});
