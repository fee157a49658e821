import { writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  credsAuthenticator,
  InvalidArgumentError,
  jwtAuthenticator,
  nkeyAuthenticator,
  type TlsOptions,
} from "nats-native";
import { beforeAll, expect, test } from "vitest";
import { failure, official } from "../../conformance/clients.js";
import { makeOperator } from "../../conformance/operator.js";
import {
  type Certificates,
  makeCertificates,
  type NatsServer,
  startServer,
  tempDir,
  tlsConfig,
} from "../../support/index.js";
import { open } from "./setup.js";

const operator = makeOperator();
const user = operator.user();
let certs: Certificates;
let server: NatsServer;
beforeAll(async () => {
  certs = await makeCertificates();
  const config = `${operator.config}\n${tlsConfig(certs.server, { clientCa: certs.ca })}`;
  server = await startServer({ jetstream: false, config });
});

type Save = (text: string) => string | Buffer;

/** Connects with a creds file, a CA, a certificate chain and a key, all saved in one way. */
function connectWith(save: Save, only?: string) {
  const dir = tempDir();
  const saved = (name: string, text: string) => Buffer.from(!only || only === name ? save(text) : text);
  const file = (name: string, text: string) => (
    writeFileSync(join(dir, name), saved(name, text)),
    join(dir, name)
  );
  const tls = {
    caFile: file("ca", certs.ca.cert),
    certFile: file("cert", certs.client.cert),
    keyFile: file("key", certs.client.key),
  };
  return open({ servers: server.url, tls, authenticator: credsAuthenticator(saved("creds", user.creds)) });
}

function connectTrusting(tls: TlsOptions, connect = open) {
  return connect({
    servers: server.url,
    tls: { ca: certs.ca.cert, cert: certs.client.cert, key: certs.client.key, ...tls },
    authenticator: credsAuthenticator(Buffer.from(user.creds)),
  });
}

/** TLS in the addon, and in node:tls. */
const ROUTES = [{}, { ciphers: "DEFAULT" }];

const commentedOut = (text: string) => text.replace(/^(?=.)/gm, "# ");

const SAVES: [string, Save][] = [
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
  ["CR", (text) => text.replaceAll("\n", "\r")],
  ["a byte order mark", (text) => `\ufeff${text}`],
  ["UTF-16LE", (text) => Buffer.from(`\ufeff${text}`, "utf16le")],
  ["UTF-16BE", (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
  ["no final newline", (text) => text.trimEnd()],
  ["blank lines", (text) => `\n${text.replaceAll("\n", "\n\n")}`],
  ["indentation and trailing spaces", (text) => text.replace(/^.+$/gm, "\t  $& ")],
];

test.each(SAVES)("a seed file saved with %s signs as a clean one does", (_, save) => {
  const seed = /^SU\w+/m.exec(user.creds)![0];
  const clean = credsAuthenticator(Buffer.from(user.creds))("nonce") as any;
  const saved = Buffer.from(save(`${seed}\n`));
  expect(nkeyAuthenticator(saved)("nonce")).toEqual({ nkey: clean.nkey, sig: clean.sig });
  expect(jwtAuthenticator(`${user.jwt}\r\n`, () => saved)("nonce")).toEqual(clean);
});

test.each<[string, Save]>([
  ["a literal \\n", (text) => text.replaceAll("\n", "\\n")],
  ["folded lines", (text) => text.replaceAll("\n", " ")],
  ["quotes", (text) => `"${text.trim()}"`],
  ["a certificate that is cut short", (text) => text.slice(0, 200)],
])("a connect that fails on a tls.ca with %s says that it is not PEM", async (_, save) => {
  for (const route of ROUTES) {
    const error = await failure(connectTrusting({ ca: save(certs.ca.cert), ...route }));
    expect(error.message).toContain("'tls.ca' is not PEM");
  }
});

test.each<[string, () => TlsOptions]>([
  ["a retired root commented out", () => ({ ca: commentedOut(certs.otherCa.cert) + certs.ca.cert })],
  ["a last root that is cut short", () => ({ ca: certs.ca.cert + certs.otherCa.cert.slice(0, 200) })],
  ["an entry that is no PEM", () => ({ ca: ["", certs.otherCa.cert.replaceAll("\n", " "), certs.ca.cert] })],
  ["no root, where none is needed", () => ({ ca: "none", rejectUnauthorized: false })],
  [
    "an old certificate commented out",
    () => ({ cert: commentedOut(certs.expired.cert) + certs.client.cert }),
  ],
])("TLS options with %s connect, as with nats.js", async (_, options) => {
  await connectTrusting(options(), official.connect as unknown as typeof open);
  for (const route of ROUTES) {
    expect((await connectTrusting({ ...options(), ...route })).info?.tls_required).toBe(true);
  }
});

test("a failure that the PEM text did not cause gets no advice on it", async () => {
  const untrusted = await failure(connectTrusting({ ca: commentedOut(certs.ca.cert) + certs.otherCa.cert }));
  const ca = certs.ca.cert + certs.otherCa.cert.slice(0, 200);
  const tls = { ca, cert: certs.client.cert, key: certs.client.key };
  const anonymous = await failure(open({ servers: server.url, tls }));
  expect(untrusted.message).toMatch(/^unable to [a-z ]+$/);
  expect(anonymous.message).toBe("Authorization Violation");
});

const block = (name: string, line: string) => `-----BEGIN ${name}-----\n${line}\n------END ${name}------\n`;

test.each<[string, (seed: string, key: string) => [jwt: string, seed: string]]>([
  ["in their blocks", (seed) => [block("NATS USER JWT", user.jwt), block("USER NKEY SEED", seed)]],
  ["with the public key behind the seed", (seed, key) => [user.jwt, `${seed}\n${key}\n`]],
  ["below comments", (seed) => [`# billing\n${user.jwt}`, `# SU${"A".repeat(56)}\nSEED of billing\n${seed}`]],
  ["both in a creds file", () => [user.creds, user.creds]],
])("a JWT and a seed %s log in", async (_, save) => {
  const { nkey } = credsAuthenticator(Buffer.from(user.creds))("nonce") as any;
  const [jwt, seed] = save(/^SU\w+/m.exec(user.creds)![0], nkey);
  const tls = { ca: certs.ca.cert, cert: certs.client.cert, key: certs.client.key };
  const nc = await open({
    servers: server.url,
    tls,
    authenticator: jwtAuthenticator(jwt, Buffer.from(seed)),
  });
  const { connections } = await server.connz({ cid: nc.info!.client_id, auth: true });
  expect(connections).toMatchObject([{ jwt: user.jwt }]);
  expect(nkeyAuthenticator(Buffer.from(seed))("nonce")).toMatchObject({ nkey });
});

test.each<[string, Save]>([...SAVES, ["a comment above", (text) => `# Issued for billing\n${text}`]])(
  "files saved with %s let the user in",
  async (_, save) => {
    const nc = await connectWith(save);
    const { connections } = await server.connz({ cid: nc.info!.client_id, auth: true });
    expect(connections).toMatchObject([{ jwt: user.jwt, tls_peer_certs: [{ subject: "CN=client" }, {}] }]);
  },
);

test.each(["ca", "cert", "key"])("an empty %s file is named", async (name) => {
  const error = await failure(connectWith(() => "", name));
  expect(error.message).toMatch(new RegExp(`'tls.${name}File' \\(.*${name}\\) holds no PEM block`));
});

test.each<[string, Save]>([
  ["nothing", () => ""],
  ["its path", () => "user.creds"],
  ["no seed", (text) => text.slice(0, text.indexOf("***"))],
  ["a seed that is cut short", (text) => text.replace(/^(SU.{30}).*/m, "$1")],
])("creds that hold %s are refused, and not quoted", async (_, save) => {
  const error = await failure(connectWith(save, "creds"));
  expect(error).toBeInstanceOf(InvalidArgumentError);
  expect(error.message).toBe(
    "unable to parse credentials: 'creds' must be the content of a creds file, with a user's JWT and then its seed",
  );
});

test("a function is asked for the creds once for each connect", () => {
  const users = [operator.user(), operator.user()];
  const files = users.map(({ creds }) => Buffer.from(creds));
  const authenticator = credsAuthenticator(() => files.shift()!);
  expect([authenticator("nonce"), authenticator("nonce")]).toMatchObject(users.map(({ jwt }) => ({ jwt })));
});
