// Jest gives each file a realm of its own, with its own Uint8Array and Error, and loads the package again.
/* global afterAll, expect, test */
const client = require("nats-native");
const { scenario } = require("../scenario.cjs");

async function connected(body) {
  const nc = await client.connect({ servers: process.env.NATS_URL });
  try {
    await body(nc);
  } finally {
    await nc.close();
  }
}

test("consumes and acknowledges with the prebuild", async () => {
  expect(await scenario(client)).toContain("/prebuilds/");
});

test("takes bytes of either realm, and gives bytes of this one", () =>
  connected(async (nc) => {
    const subject = client.createInbox();
    nc.subscribe(subject, { callback: (_, msg) => msg.respond(msg.data) });
    for (const payload of [Uint8Array.of(104, 105), Buffer.from("hi"), new TextEncoder().encode("hi")]) {
      const { data } = await nc.request(subject, payload, { timeout: 30_000 });
      expect(data).toBeInstanceOf(Uint8Array);
      expect(data).toEqual(Uint8Array.of(104, 105));
    }
  }));

test("throws errors of this realm", async () => {
  await connected(async (nc) => {
    const unanswered = nc.request("nobody.home", "", { timeout: 30_000 });
    await expect(unanswered).rejects.toBeInstanceOf(client.RequestError);
    await expect(unanswered).rejects.toBeInstanceOf(Error);
  });
  const refused = client.connect({ servers: process.env.CLOSED_URL });
  await expect(refused).rejects.toBeInstanceOf(client.ConnectionError);
});

afterAll(() => expect(client.liveObjects()).toMatchObject({ connections: 0, sockets: 0 }));
