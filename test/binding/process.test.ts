import { describe, expect, it } from "vitest";
import {
  makeCertificates,
  startMockServer,
  startProxy,
  startServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { CLEAN_EXIT, filled, fixture, NOTHING_LIVE, open } from "./setup.js";

const certificates = await makeCertificates();
const plain = { server: await startServer(), tls: undefined };
const secure = {
  server: await startServer({ config: tlsConfig(certificates.server) }),
  tls: { ca: certificates.ca.cert },
};
const LEFT_NOTHING = { ...CLEAN_EXIT, stdout: expect.stringContaining(JSON.stringify(NOTHING_LIVE)) };
const linux = process.platform === "linux";

describe.each(["exit", "terminate", "exit-over-worker"])("ends cleanly by %s", (ending) => {
  const expected = ending === "terminate" ? LEFT_NOTHING : CLEAN_EXIT;

  it.each([
    ["connecting", false],
    ["in the TLS handshake", { tls_required: true }],
  ] as const)("while %s", async (_, info) => {
    const mock = await startMockServer({ info });
    const run = fixture("stage", { ending, options: { servers: mock.url } });
    const client = await mock.client();
    if (info) await until(() => client.bytes().length > 0);
    run.child.stdin.end();
    expect(await run.result()).toMatchObject(expected);
  });

  // Only a worker can be ended while it is blocked.
  const stages = [
    "mid-stream",
    "reconnecting",
    "draining",
    "getMessage",
    ...(ending === "exit" ? [] : ["ackSync"]),
  ];
  const cases = stages.flatMap((stage) => [
    [stage, "TLS", secure] as const,
    ...(stage === "mid-stream" ? [[stage, "TCP", plain] as const] : []),
  ]);

  it.each(cases)("at %s over %s", async (stage, _, { server, tls }) => {
    const { name } = await filled((await open(server, { tls })).nc, 20);
    const proxy = await startProxy(server, { record: false });
    const run = fixture("stage", { ending, stage, stream: name, options: { servers: proxy.url, tls } });
    if (stage !== "mid-stream") {
      await run.printed("connected");
      if (stage === "reconnecting") {
        await proxy.refuse();
        proxy.cut();
      } else proxy.stall();
      run.child.stdin.write("go\n");
    }
    await run.printed("ready");
    run.child.stdin.end();
    expect(await run.result()).toMatchObject(expected);
  });
});

describe.each([
  ["TCP", plain],
  ["TLS", secure],
])("over %s", (_, { server, tls }) => {
  async function play(scene: string, count = 20) {
    const { nc } = await open(server, { tls });
    const { name, info } = await filled(nc, count);
    return { nc, info, run: fixture("life", { scene, stream: name, options: { servers: server.url, tls } }) };
  }

  it("exits by itself after closing three times, from a callback", async () => {
    expect(await (await play("close", 1)).run.result()).toMatchObject(LEFT_NOTHING);
  });

  it("stays alive for a connection that nothing refers to, after a GC", async () => {
    const { nc, run } = await play("forgotten");
    await run.printed("collected");
    expect((await nc.request("alive", "", { timeout: 20_000 })).string()).toBe("yes");
    expect(await run.result()).toMatchObject(CLEAN_EXIT);
  });

  it("sends the acks issued just before process.exit()", async () => {
    const { run, info } = await play("ackAndExit", 200);
    expect(await run.result()).toMatchObject(CLEAN_EXIT);
    await until(async () => (await info()).ack_floor.stream_seq === 200);
  });

  it.each([
    ["leaves the other workers consuming when one is ended", "sideBySide"],
    ["ends a worker that is inside calls to the addon", "terminateInsideCalls"],
  ])("%s", async (_, scene) => {
    expect(await (await play(scene)).run.result(50_000)).toMatchObject(LEFT_NOTHING);
  });

  it.runIf(linux)("keeps its descriptors from child processes", async () => {
    const { stdout } = await (await play("child")).run.result();
    expect(stdout.match(/ (\d+) -> (socket|anon_inode).*/g)).toEqual([
      expect.stringMatching(/^ 1 -> socket/),
    ]);
  });

  it.runIf(linux)("keeps the connection when signals interrupt the I/O thread", async () => {
    expect(await (await play("signals")).run.result()).toMatchObject(CLEAN_EXIT);
  });
});
