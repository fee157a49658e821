import { nkeys, type Status } from "@nats-io/transport-node";
import { beforeAll, describe, expect, test } from "vitest";
import { type NatsServer, startMockServer, startProxy, startServer, until } from "../support/index.js";
import { collect, failure, native, onBoth, watch } from "./clients.js";
import { makeOperator } from "./operator.js";

const QUICK = { reconnectTimeWait: 5, reconnectJitter: 0 };
const REFUSED = { error: "AuthorizationError", message: "Authorization Violation" };
const ODD = `p"a\\s's é@:/,`;
const key = nkeys.createUser();

const count = (events: Status[], type: Status["type"]) => events.filter((e) => e.type === type).length;

let server: NatsServer;
let servers: string;
beforeAll(async () => {
  const users = [
    `{ user: "a\\"b", password: ${JSON.stringify(ODD)} }`,
    `{ user: first, password: one }, { user: second, password: two }`,
    `{ nkey: ${key.getPublicKey()} }`,
    `{ user: limited, password: x, permissions: { publish: { deny: "secret.>" }, subscribe: { deny: ["secret.>", "jobs q"] } } }`,
    `{ user: deaf, password: x, permissions: { subscribe: { deny: "_INBOX.>" } } }`,
  ];
  server = await startServer({
    jetstream: false,
    config: `authorization { timeout: 20, users: [${users}] }`,
  });
  servers = server.url;
});

async function userOf(nc: { info?: { client_id: number } }): Promise<string> {
  return (await server.connz({ cid: nc.info!.client_id, auth: true })).connections[0].authorized_user;
}

test("a password, an nkey and a custom authenticator let their user in", async () => {
  const result = await onBoth(async ({ connect, nkeyAuthenticator, usernamePasswordAuthenticator }) => {
    const signing = (nonce = "") => ({
      nkey: key.getPublicKey(),
      sig: nkeys.encode(key.sign(Buffer.from(nonce))),
    });
    const ways = [
      { user: 'a"b', pass: ODD },
      { authenticator: usernamePasswordAuthenticator("first", "one") },
      { authenticator: nkeyAuthenticator(key.getSeed()) },
      { authenticator: [() => undefined, signing] },
    ];
    return Promise.all(ways.map(async (way) => userOf(await connect({ servers, ...way }))));
  });
  expect(result).toEqual(['a"b', "first", key.getPublicKey(), key.getPublicKey()]);
});

test("wrong or missing credentials are refused", async () => {
  const result = await onBoth(async ({ connect, nkeyAuthenticator }) => {
    const stranger = nkeyAuthenticator(nkeys.createUser().getSeed());
    const ways = [{}, { user: "first", pass: "two" }, { authenticator: stranger }];
    return Promise.all(ways.map((way) => failure(connect({ servers, ...way }))));
  });
  expect(result).toEqual([REFUSED, REFUSED, REFUSED]);
});

test("a token works as an option, and in the URL", async () => {
  const { url, port } = await startServer({
    jetstream: false,
    config: `authorization { timeout: 20, token: ${JSON.stringify(ODD)} }`,
  });
  const result = await onBoth(async ({ connect }) => [
    (await connect({ servers: url, token: ODD })).isClosed(),
    await failure(connect({ servers: url, token: "wrong" })),
  ]);
  expect(result).toEqual([false, REFUSED]);
  await (await native.connect({ servers: `nats://${encodeURIComponent(ODD)}@127.0.0.1:${port}` })).flush();
});

test("credentials in a URL apply unless the options give some, and stay out of getServers()", async () => {
  const host = `127.0.0.1:${server.port}`;
  const nc = await native.connect({ servers: `nats://a%22b:${encodeURIComponent(ODD)}@${host}`, ...QUICK });
  expect(await userOf(nc)).toBe('a"b');
  expect(nc.getServers()[0].src).toBe(`nats://${host}`);
  expect(
    await userOf(await native.connect({ servers: `first:one@${host}`, user: "second", pass: "two" })),
  ).toBe("second");

  const events = watch(nc.status());
  nc.setServers([`second:two@${host}`]);
  await nc.reconnect();
  await until(() => count(events, "reconnect"));
  expect(await userOf(nc)).toBe("second");
});

test("a URL's credentials go to the servers that the cluster announces, and to no other", async () => {
  const [seed, peer, stranger] = [await startMockServer(), await startMockServer(), await startMockServer()];
  const options = { servers: [`u:p@127.0.0.1:${seed.port}`, stranger.url], noRandomize: true, ...QUICK };
  const nc = await native.connect(options);
  const events = watch(nc.status());
  const announce = { connect_urls: [`127.0.0.1:${peer.port}`] };
  const hello = async (mock: typeof seed) => (await (await mock.client()).next("CONNECT")).line;
  nc.setServers([stranger.url]);
  await nc.reconnect();
  expect(await hello(stranger)).not.toContain('"pass"');
  await until(() => count(events, "reconnect"));
  stranger.clients[0].sendInfo(announce);
  await nc.flush();
  const { options: live } = nc as any;
  live.reconnectToServer = (pool: any[]) => pool.find(({ gossiped }) => gossiped);
  await nc.reconnect();
  expect(await hello(peer)).toContain('"user":"u","pass":"p"');
});

test("an authenticator is asked again at each reconnect", async () => {
  const result = await onBoth(async ({ connect }) => {
    let credentials = { user: "first", pass: "one" };
    const nc = await connect({ servers, authenticator: () => credentials, ...QUICK });
    const events = watch(nc.status());
    const before = await userOf(nc);
    credentials = { user: "second", pass: "two" };
    await nc.reconnect();
    await until(() => count(events, "reconnect"));
    return [before, await userOf(nc)];
  });
  expect(result).toEqual(["first", "second"]);
});

test("what an authenticator throws fails the connect", async () => {
  const authenticator = () => {
    throw new RangeError("no vault");
  };
  const result = await onBoth(({ connect }) => failure(connect({ servers, authenticator })));
  expect(result).toEqual({ error: "RangeError", message: "no vault" });
});

test("two refusals in a row close the connection, unless ignoreAuthErrorAbort", async () => {
  const result = await onBoth(async ({ connect }) => {
    const outcomes = [];
    for (const ignoreAuthErrorAbort of [false, true]) {
      const passwords = ["one", "no", "no", "no", "one"];
      const authenticator = () => ({ user: "first", pass: passwords.shift() });
      const nc = await connect({ servers, authenticator, ignoreAuthErrorAbort, ...QUICK });
      const events = watch(nc.status());
      await nc.reconnect();
      await until(() => nc.isClosed() || count(events, "reconnect"));
      outcomes.push([passwords.length, nc.isClosed() && (await nc.closed())]);
    }
    return outcomes;
  });
  expect(result).toEqual([
    [2, REFUSED],
    [0, false],
  ]);
});

test("a refusal no longer counts once a connect has succeeded", async () => {
  const passwords = ["one", "no", "one", "no", "one"];
  const authenticator = () => ({ user: "first", pass: passwords.shift() });
  const nc = await native.connect({ servers, authenticator, ...QUICK });
  const events = watch(nc.status());
  for (const round of [1, 2]) {
    await nc.reconnect();
    await until(() => count(events, "reconnect") === round);
  }
  expect([count(events, "error"), nc.isClosed()]).toEqual([2, false]);
});

describe("a permission error", () => {
  const DENIED = { error: "PermissionViolationError" };

  test("ends the subscription that it concerns, for good, and no other", async () => {
    const result = await onBoth(async ({ connect }) => {
      const proxy = await startProxy(server);
      const nc = await connect({ servers: proxy.url, user: "limited", pass: "x", ...QUICK });
      const events = watch(nc.status());
      const allowed = nc.subscribe("jobs");
      const denied = nc.subscribe("secret.a");
      const told = new Promise<any>((callback) => nc.subscribe("jobs", { queue: "q", callback }));
      const errors = [await failure(collect(denied)), await denied.closed];
      const { operation, subject, queue } = await told;
      await nc.reconnect();
      await until(() => count(events, "reconnect"));
      await nc.flush();
      const again = proxy.wire("toServer", 1).match(/^SUB/gm)?.length;
      return [...errors, [operation, subject, queue], allowed.isClosed(), count(events, "error"), again];
    });
    expect(result).toMatchObject([DENIED, DENIED, ["subscription", "jobs", "q"], false, 2, 1]);
  });

  test.each([
    ["limited", "secret.a", false],
    ["limited", "secret.a", true],
    ["deaf", "open", false],
    ["deaf", "open", true],
  ])("fails the requests of %s to %s (noMux: %s)", async (user, subject, noMux) => {
    const result = await onBoth(async ({ connect }) => {
      const nc = await connect({ servers, user, pass: "x" });
      const one = await failure(nc.request(subject, "", { timeout: 50_000, noMux }));
      const many = await failure(collect(await nc.requestMany(subject, "", { maxWait: 50_000, noMux })));
      return [one.name, (one.cause as Error).name, many.name, nc.isClosed()];
    });
    expect(result).toEqual(["RequestError", DENIED.error, DENIED.error, false]);
  });
});

describe("with an operator", () => {
  const operator = makeOperator();
  const user = operator.user();
  let url: string;
  beforeAll(async () => {
    ({ url } = await startServer({
      jetstream: false,
      config: `${operator.config}\nauthorization { timeout: 20 }`,
    }));
  });

  test("a JWT with its seed, or a creds file, lets a user in", async () => {
    const result = await onBoth(async ({ connect, jwtAuthenticator, credsAuthenticator }) => [
      (await connect({ servers: url, authenticator: jwtAuthenticator(user.jwt, user.seed) })).isClosed(),
      (
        await connect({ servers: url, authenticator: credsAuthenticator(Buffer.from(user.creds)) })
      ).isClosed(),
      await failure(connect({ servers: url, authenticator: jwtAuthenticator(user.jwt, key.getSeed()) })),
    ]);
    expect(result).toEqual([false, false, REFUSED]);
  });

  test("a creds file with CRLF line endings lets its user in", async () => {
    const authenticator = native.credsAuthenticator(Buffer.from(user.creds.replaceAll("\n", "\r\n")));
    expect((await native.connect({ servers: url, authenticator })).isClosed()).toBe(false);
  });
});

test("credentials that expire are reported, and renewed by the reconnect", async () => {
  const result = await onBoth(async ({ connect }) => {
    const mock = await startMockServer();
    let serial = 0;
    const nc = await connect({
      servers: mock.url,
      authenticator: () => ({ jwt: `jwt-${++serial}` }),
      ...QUICK,
    });
    const events = watch(nc.status());
    mock.clients[0].send("-ERR 'User Authentication Expired'\r\n");
    await until(() => count(events, "reconnect"));
    return [events[0], /jwt-\d/.exec(mock.clients[1].commands[0].line)?.[0]];
  });
  expect(result).toMatchObject([{ error: { error: "UserAuthenticationExpiredError" } }, "jwt-2"]);
});
