// TLS that node:tls runs: for its own options, for wss, and on a host with no OpenSSL for the addon.
import { execFileSync } from "node:child_process";
import { createServer as createTlsServer } from "node:tls";
import { describe, expect, it, vi } from "vitest";
import { connect, type TlsOptions } from "nats-native";
import * as bridge from "../../../lib/binding/addon.js";
import {
  cleanup,
  type Identity,
  makeCertificates,
  startMockServer,
  startServer,
  startWebSocketServer,
  tlsConfig,
  until,
} from "../../support/index.js";

const { ca, client, otherCa, ...issued } = await makeCertificates();
const IN_JS = { ca: ca.cert, ciphers: "DEFAULT" };

async function open(servers: string, tls?: TlsOptions) {
  const nc = await connect({ servers, tls, reconnectTimeWait: 10, reconnectJitterTLS: 0 });
  cleanup(() => nc.close());
  return nc;
}

describe.each(["upgrade", "handshakeFirst", "wss"])("by %s", (route) => {
  const handshakeFirst = route === "handshakeFirst";
  async function start(identity: Identity, clientCa?: Identity) {
    const server =
      route === "wss"
        ? await startWebSocketServer({ identity, clientCa, jetstream: false })
        : await startServer({ config: tlsConfig(identity, { clientCa, handshakeFirst }), jetstream: false });
    const { url } = "ws" in server ? (server.ws as { url: string }) : server;
    return { server, dial: (tls?: TlsOptions) => open(url, { ...IN_JS, handshakeFirst, ...tls }) };
  }

  it("checks the server's issuer and name, unless told otherwise", async () => {
    const { dial } = await start(issued.wrongHost);
    const failure = (code: string) => ({ name: "ConnectionError", natsStatus: "NATS_SSL_ERROR", code });
    await expect(dial()).rejects.toMatchObject(failure("ERR_TLS_CERT_ALTNAME_INVALID"));
    const servername = "wrong.example";
    await expect(dial({ servername, ca: otherCa.cert })).rejects.toMatchObject(
      failure("UNABLE_TO_VERIFY_LEAF_SIGNATURE"),
    );
    await expect(dial({ checkServerIdentity: () => expect.fail("pinned") })).rejects.toThrow("pinned");
    await dial({ servername });
    await dial({ checkServerIdentity: () => undefined });
    await dial({ rejectUnauthorized: false, ca: otherCa.cert });
  });

  it("presents a client certificate from files, and negotiates the cipher that was asked for", async () => {
    const { server, dial } = await start(issued.server, ca);
    await expect(dial()).rejects.toMatchObject({ name: "ConnectionError" });
    const { certFile, keyFile } = client;
    await dial({ certFile, keyFile, maxVersion: "TLSv1.2", ciphers: "ECDHE-ECDSA-AES256-GCM-SHA384" });
    expect((await server.connz()).connections).toContainEqual(
      expect.objectContaining({ tls_cipher_suite: "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384" }),
    );
  });

  // Node cannot write PKCS#12, and Windows has no openssl command.
  it.skipIf(process.platform === "win32")(
    "presents a pfx, and says when its passphrase is wrong",
    async () => {
      const files = ["-in", client.certFile, "-inkey", client.keyFile];
      const pfx = execFileSync("openssl", ["pkcs12", "-export", ...files, "-passout", "pass:right"]);
      const { dial } = await start(issued.server, ca);
      await (await dial({ pfx, passphrase: "right", ciphers: undefined })).flush();
      await expect(dial({ pfx, passphrase: "wrong" })).rejects.toMatchObject({
        name: "ConnectionError",
        message: expect.stringContaining("mac verify failure"),
      });
    },
  );
});

it("sends nothing to a server that offers no TLS", async () => {
  const mock = await startMockServer();
  await expect(open(mock.url, IN_JS)).rejects.toThrow("server does not support 'tls'");
  const peer = await mock.client();
  await until(() => peer.closed);
  expect(peer.bytes()).toHaveLength(0);
});

it("ignores what came in clear behind the INFO", async () => {
  const secure = createTlsServer(issued.server, (socket) =>
    socket
      .on("error", () => {})
      .on("data", (bytes) => socket.write("PONG\r\n".repeat(`${bytes}`.split("PING").length - 1))),
  );
  const { url } = await startMockServer({
    info: false,
    onConnection({ socket }) {
      const info = { version: "2.10.27", proto: 1, max_payload: 1000, tls_required: true };
      socket
        .removeAllListeners("data")
        .write(`INFO ${JSON.stringify(info)}\r\n-ERR 'Authorization Violation'\r\n`);
      secure.emit("connection", socket);
    },
  });
  await (await open(url, IN_JS)).flush();
});

it("without OpenSSL for the addon, uses node:tls for just the servers that ask for TLS", async () => {
  const real = bridge.addon();
  const spy = vi
    .spyOn(bridge, "addon")
    .mockReturnValue(Object.create(real, { hasNativeTls: { value: false } }));
  cleanup(() => spy.mockRestore());
  const server = await startServer({ jetstream: false });
  const nc = await open(server.url);
  const { protocol } = nc as any;
  expect(protocol.relayed).toBe(false);
  await nc.close();

  await server.restart(tlsConfig(issued.server));
  expect(((await open(server.url, { ca: ca.cert })) as any).protocol.relayed).toBe(true);
  // With no `tls` option only the INFO tells, and the default roots judge the certificate.
  await expect(open(server.url)).rejects.toMatchObject({
    code: "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
    cause: { code: "UNABLE_TO_VERIFY_LEAF_SIGNATURE" },
  });
});

it("a server that hangs up before or during the upgrade fails the attempt, and is not waited for", async () => {
  let attempts = 0;
  const mock = await startMockServer({
    info: { tls_required: true },
    onConnection({ socket }) {
      const ends = [() => socket.end(), () => socket.destroy(), () => socket.resetAndDestroy()];
      const end = ends[attempts++ % 3];
      if (attempts % 4 === 0) socket.once("data", end);
      else setTimeout(end, attempts % 4);
    },
  });
  for (let i = 0; i < 96; i++) {
    // Options in memory and in a file reach the upgrade at different moments.
    const tls = i < 48 ? IN_JS : { caFile: ca.certFile, ciphers: "DEFAULT" };
    const connecting = connect({ servers: mock.url, tls, timeout: 600_000 });
    await expect(connecting).rejects.toMatchObject({ name: "ConnectionError" });
  }
});
