// A server in operator mode, and the JWTs of its users, signed here so that no key is committed.
import { type KeyPair, nkeys } from "@nats-io/transport-node";

function jwt(issuer: KeyPair, subject: KeyPair, nats: object): string {
  const part = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const body = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } };
  const text = `${part({ typ: "JWT", alg: "ed25519-nkey" })}.${part(body)}`;
  return `${text}.${Buffer.from(issuer.sign(Buffer.from(text))).toString("base64url")}`;
}

export function makeOperator() {
  const [operator, account] = [nkeys.createOperator(), nkeys.createAccount()];
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const accountJwt = jwt(operator, account, { type: "account", limits: { ...unlimited, conn: -1 } });
  return {
    config: `operator: "${jwt(operator, operator, { type: "operator" })}"
      resolver: MEMORY
      resolver_preload: { ${account.getPublicKey()}: "${accountJwt}" }`,
    user(limits = {}) {
      const key = nkeys.createUser();
      const token = jwt(account, key, { type: "user", ...unlimited, ...limits });
      const creds = [
        ...["-----BEGIN NATS USER JWT-----", token, "------END NATS USER JWT------", ""],
        ...["************************* IMPORTANT *************************", "Keep the seed secret.", ""],
        ...[
          "-----BEGIN USER NKEY SEED-----",
          Buffer.from(key.getSeed()),
          "------END USER NKEY SEED------",
          "",
        ],
      ].join("\n");
      return { jwt: token, seed: key.getSeed(), creds };
    },
  };
}
