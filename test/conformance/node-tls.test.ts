// TLS on the I/O thread behaves as node:tls would.
import { createPrivateKey, generateKeyPairSync } from "node:crypto";
import { relative, resolve } from "node:path";
import { expect, test } from "vitest";
import { makeCertificates, runFixture, startServer, tlsConfig, until } from "../support/index.js";
import { reservePort } from "../../scripts/lib/ports.mjs";
import { failure, native, newest, onBoth, watch } from "./clients.js";

const certs = await makeCertificates();
const ca = certs.ca.cert;
const serve = (identity, options?, more = "") =>
  startServer({ jetstream: false, config: tlsConfig(identity, options) + more });
const [server, mutual] = await Promise.all([
  serve(certs.server),
  serve(certs.server, { clientCa: certs.ca }),
]);
const byName = ({ port }) => `localhost:${port}`;

test("fails over to a server that joined later and is announced by address, under the name that was dialled", async () => {
  const named = await certs.issue(["localhost"]);
  const { port } = await reservePort();
  const first = await serve(named, {}, `cluster { name: c, listen: "127.0.0.1:${port}" }`);
  const checked: string[] = [];
  const checkServerIdentity = (name: string) => void checked.push(name);
  const nc = await native.connect({
    servers: byName(first),
    tls: { ca, checkServerIdentity },
    reconnectTimeWait: 10,
  });
  const statuses = watch(nc.status());
  const second = await serve(
    named,
    {},
    `cluster { name: c, listen: "127.0.0.1:-1", routes: ["nats://127.0.0.1:${port}"] }`,
  );
  await until(() => statuses.some(({ added }) => added?.includes(`127.0.0.1:${second.port}`)));
  await first.kill();
  await until(() => statuses.some(({ type }) => type === "reconnect"));
  expect([nc.info.port, checked]).toEqual([second.port, ["localhost", "localhost"]]);
});

test.each([
  ["none", {}],
  ["one that is not trusted", { cert: certs.otherCa.cert, key: certs.otherCa.key }],
  ["one that has expired", { cert: certs.expired.cert, key: certs.expired.key }],
])(
  "a server that refuses the client's certificate, %s, gives its alert with Node's code",
  async (_, identity) => {
    const codeOf = async (more) =>
      (await failure(native.connect({ servers: byName(mutual), tls: { ca, ...identity, ...more } }))).code;
    // `ciphers` puts TLS into node:tls.
    const [ours, nodes] = [await codeOf({}), await codeOf({ ciphers: "DEFAULT" })];
    expect(ours).toMatch(/^ERR_SSL_.*ALERT/);
    expect(ours).toBe(nodes);
  },
);

test("checkServerIdentity gets the chain", async () => {
  const result = await onBoth(async ({ connect }) => {
    let chain;
    const checkServerIdentity = (_, { subject, issuerCertificate: issuer }) =>
      void (chain = [subject.CN, issuer.subject.CN, issuer.issuerCertificate === issuer]);
    await connect({ servers: byName(server), tls: { ca, checkServerIdentity } });
    return chain;
  }, newest);
  expect(result).toEqual(["server", "ca", true]);
});

test("a missing file is named as nats.js names it", async () => {
  const result = await onBoth(
    async ({ connect }) =>
      (await failure(connect({ servers: byName(server), tls: { caFile: "absent.pem" } }))).message,
    newest,
  );
  expect(result).toContain(`${resolve("absent.pem")} doesn't exist`);
});

test("takes a key and a certificate in every form that node:tls does", async () => {
  const { cert, key } = certs.client;
  const pem = createPrivateKey(key).export({
    type: "pkcs8",
    format: "pem",
    cipher: "aes-128-cbc",
    passphrase: "p",
  });
  const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
  const bytes = (text) => new Uint8Array(Buffer.from(text));
  for (const identity of [
    { cert: [cert], key: [key] },
    { cert: bytes(cert), key: bytes(key) },
    { cert, key: [{ pem, passphrase: "p" }] },
    { cert, key: [{ pem }], passphrase: "p" },
    { cert, key: [rsa.export({ type: "pkcs8", format: "pem" }), key] },
  ]) {
    const { port } = (
      await native.connect({ servers: byName(mutual), tls: { ca: [bytes(ca)], ...identity } })
    ).info;
    expect(port).toBe(mutual.port);
  }
});

test.each([
  [{ SSL_CERT_FILE: certs.ca.certFile }, false],
  [{ SSL_CERT_FILE: certs.ca.certFile, NODE_OPTIONS: "--use_openssl_ca" }, true],
  [{ SSL_CERT_FILE: certs.otherCa.certFile, NODE_OPTIONS: "--use-openssl-ca" }, false],
  [
    {
      SSL_CERT_FILE: certs.otherCa.certFile,
      NODE_OPTIONS: "--use-openssl-ca",
      NODE_EXTRA_CA_CERTS: certs.ca.certFile,
    },
    true,
  ],
  [{ SSL_CERT_FILE: certs.ca.certFile, NODE_OPTIONS: "--use-bundled-ca" }, false],
])("trusts what node:tls trusts: case %#", async (env, trusted) => {
  const { stdout } = await runFixture(new URL("fixtures/trust.mjs", import.meta.url), {
    args: [byName(server)],
    env,
  });
  const [theirs, ours] = JSON.parse(stdout);
  expect(ours).toBe(theirs);
  // Without a flag it depends on how Node was built.
  if ("NODE_OPTIONS" in env) expect(ours).toBe(trusted);
});

async function bothConnect(target, env, meanwhile = "") {
  const fixture = new URL("fixtures/trust.mjs", import.meta.url);
  return JSON.parse((await runFixture(fixture, { args: [byName(target), meanwhile], env })).stdout);
}

test("NODE_EXTRA_CA_CERTS counts as it stood at the start", async () => {
  const relativePath = { NODE_EXTRA_CA_CERTS: relative(".", certs.ca.certFile) };
  const elsewhere = `process.chdir(${JSON.stringify(resolve("test/conformance/fixtures"))})`;
  expect(await bothConnect(server, relativePath, elsewhere)).toEqual([true, true]);
  const late = `process.env.NODE_EXTRA_CA_CERTS = ${JSON.stringify(certs.ca.certFile)}`;
  expect(await bothConnect(server, { NODE_EXTRA_CA_CERTS: undefined }, late)).toEqual([false, false]);
});

test.each([
  ["--tls-max-v1.2 --tls-cipher-list=ECDHE-ECDSA-AES128-GCM-SHA256", "", true],
  ["--tls-max-v1.2 --tls-cipher-list=ECDHE-RSA-AES128-GCM-SHA256", "", false],
  ["--tls-cipher-list=TLS_AES_128_GCM_SHA256", "", true],
  ["--tls-cipher-list=TLS_AES_128_CCM_SHA256", "", false],
  ["", "tls.DEFAULT_CIPHERS = 'TLS_AES_128_CCM_SHA256'", false],
  ["", "tls.DEFAULT_ECDH_CURVE = 'X25519'", true],
  ["", "tls.DEFAULT_ECDH_CURVE = 'X448'", false],
])("keeps to the process's TLS policy: %s%s", async (NODE_OPTIONS, meanwhile, connects) => {
  const env = { NODE_OPTIONS, NODE_EXTRA_CA_CERTS: certs.ca.certFile };
  expect(await bothConnect(server, env, meanwhile)).toEqual([connects, connects]);
});
