import { jwtAuthenticator, nkeys } from "nats-native";
import { expect, test } from "vitest";
import { startCluster } from "../support/index.js";
import { collect, open } from "./rig.js";

/** Only an account's JWT can give it tiers. */
function tieredAccount() {
  const [operator, user] = [nkeys.createOperator(), nkeys.createUser()];
  const [system, account] = [nkeys.createAccount(), nkeys.createAccount()];
  const part = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const jwt = (issuer, subject, nats) => {
    const body = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } };
    const text = `${part({ typ: "JWT", alg: "ed25519-nkey" })}.${part(body)}`;
    return `${text}.${Buffer.from(issuer.sign(Buffer.from(text))).toString("base64url")}`;
  };
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const preload = (key, limits = {}) =>
    `${key.getPublicKey()}: "${jwt(operator, key, { type: "account", limits: { ...unlimited, conn: -1, ...limits } })}"`;
  const R3 = { mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 };
  return {
    config: `operator: "${jwt(operator, operator, { type: "operator" })}"
      system_account: ${system.getPublicKey()}
      resolver: MEMORY
      resolver_preload: { ${preload(system)}, ${preload(account, { tiered_limits: { R3 } })} }`,
    authenticator: jwtAuthenticator(jwt(account, user, { type: "user", ...unlimited }), user.getSeed()),
  };
}

test("a feed opens on an account that has only a tier for three replicas", async () => {
  const { config, authenticator } = tieredAccount();
  const cluster = await startCluster({ config, connectOptions: { authenticator } });
  const { js, jsm } = await open(cluster.urls, { authenticator });
  await jsm.streams.add({ name: "S", subjects: ["s.*"], num_replicas: 3 });
  await js.send("s.a", "stored");
  const feed = await js.feed("s.*", { snapshot: true });
  expect(await collect(feed, (message) => message.string()).reach(1)).toEqual(["stored"]);
});
