import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import sqlite from "node-sqlite3-wasm";
import ts from "typescript";
import { expect, test } from "vitest";
import { runFixture, startFixture, startServer, tempDir, until } from "../support/index.js";
import { numbered, open } from "./rig.js";

const server = await startServer();
const example = (name: string) => new URL(`../../examples/${name}.mjs`, import.meta.url);

async function output(name: string) {
  const { status, stdout, stderr } = await runFixture(example(name), { env: { NATS_URL: server.url } });
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  return stdout;
}

test("every example imports only Node's modules and published packages", () => {
  const folder = new URL("../../examples/", import.meta.url);
  const imports = readdirSync(folder, { recursive: true })
    .filter((file) => /\.m[jt]s$/.test(file))
    .flatMap((file) => ts.preProcessFile(readFileSync(new URL(file, folder), "utf8")).importedFiles);
  const packages = imports
    .map(({ fileName }) => fileName)
    .filter((name) => !isBuiltin(name) && name !== "./jetstream-server.mjs");
  expect(new Set(packages)).toEqual(
    new Set([
      "nats-native",
      "node-sqlite3-wasm",
      "piscina",
      "reflect-metadata",
      "rxjs",
      ...["common", "core", "microservices"].map((name) => `@nestjs/${name}`),
    ]),
  );
});

test("send", async () => {
  expect(await output("send")).toMatch(
    /file stream.*saw 3, and the stream has 2.*refused.*saw 2, and the stream has 1/s,
  );
});

test("feed", async () => {
  const printed = await output("feed");
  expect(printed).toMatch(
    /^snapshot: eur 1.08\nsnapshot: gbp 1.27\nready, with 2 prices\nupdate: eur 1.09\n/,
  );
  expect(printed).toMatch(/data-sync\nrecovered: gbp 1.28\n.*data-resync\nreset\nsnapshot: chf 1.13\n/s);
  expect(printed).toContain('The table is {"chf":"1.13"}');
});

test("dedupe", async () => {
  expect(await output("dedupe")).toBe("Sent 1, 2, 1, 3; billed 1, 2, 3.\nSent 2, 3, 4; billed 4.\n");
});

test("receiver", async () => {
  expect(await output("receiver")).toContain("The database has 1000 messages.");
});

test("receiver, killed at random points, stores every message once", async () => {
  const { js, jsm } = await open(server.url);
  await jsm.streams.add({ name: "KILLED", subjects: ["killed"] });
  const env = { NATS_URL: server.url, STREAM: "KILLED", DATABASE: join(await tempDir(), "orders.db") };
  const sent: string[] = [];
  const send = (texts: string[]) =>
    Promise.all(texts.map((text) => sent.push(text) && js.send("killed", text)));
  let unacknowledged = 0;
  for (let run = 0; run < 6; run++) {
    await send(numbered(600, `${run}:`));
    const victim = startFixture(example("receiver"), { env });
    // From the moment that it has a batch: before, in or after a commit, or among the acks.
    await new Promise((resolve) => victim.child.stdout.once("data", resolve).once("end", resolve));
    if (run > 0) await sleep(Math.random() * 60);
    victim.child.kill("SIGKILL");
    expect((await victim.result()).stderr).toBe("");
    unacknowledged += (await jsm.consumers.info("KILLED", "archive")).num_ack_pending;
  }
  expect(unacknowledged).toBeGreaterThan(0);
  expect(await runFixture(example("receiver"), { env })).toMatchObject({ status: 0, stderr: "" });

  const database = new sqlite.Database(env.DATABASE);
  database.exec("PRAGMA locking_mode = EXCLUSIVE");
  expect(database.get("PRAGMA integrity_check")).toEqual({ integrity_check: "ok" });
  const rows = database.all(
    "SELECT stream, sequence, CAST(data AS TEXT) AS text FROM messages ORDER BY sequence",
  );
  expect(rows).toEqual(sent.map((text, index) => ({ stream: "KILLED", sequence: index + 1, text })));
  expect(database.all("SELECT * FROM totals")).toEqual([{ subject: "killed", count: sent.length }]);
  database.close();
});

test("nest retries, dead-letters, and finishes a running handler at SIGTERM", async () => {
  const local = (path: string) => new URL(`../../${path}`, import.meta.url);
  const args = ["-p", fileURLToPath(local("examples/nest"))];
  expect(await runFixture(local("node_modules/typescript/bin/tsc"), { args, timeout: 50_000 })).toMatchObject(
    { status: 0, stdout: "" },
  );
  const service = startFixture(local("build/nest/main.mjs"), { env: { NATS_URL: server.url } });
  await service.printed("charged example.payments.bob on attempt 2");
  const { js, jsm } = await open(server.url);
  const letter = await until(() => jsm.streams.getMessage("EXAMPLE_DEAD_PAYMENTS", { seq: 1 }));
  expect(letter.header.get("Dead-Letter-Error")).toBe("RangeError: the amount is negative");

  await js.send("example.payments.last", '{"cents":1}');
  await service.printed("charging example.payments.last");
  service.child.kill("SIGTERM");
  expect(await service.result()).toMatchObject({
    status: 0,
    stderr: "",
    stdout: expect.stringContaining("charged example.payments.last"),
  });
  await until(
    async () => (await jsm.consumers.list("EXAMPLE_PAYMENTS").next())[0].ack_floor.stream_seq === 4,
  );
});
