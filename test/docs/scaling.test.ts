import { expect } from "vitest";
import { it } from "../patterns/group/setup.js";
import { open } from "../patterns/rig.js";
import { startServer, until } from "../support/index.js";
import { blocksOf, runBlocks, startBlocks } from "../support/page.js";

const page = blocksOf("docs/scaling.md");
const section = (title: string) => page.filter(({ heading }) => heading === title);
const code = (text: string) => ({ heading: "", language: "js", code: text });
const [setUp] = section("Several replicas");

it("two replicas that follow the page share the partitions, and book every account", async () => {
  const server = await startServer();
  const steps = section("Several replicas");
  const first = await startBlocks(steps, { server });
  await first.printed("books-5");
  const second = await startBlocks(steps, { server });
  await second.printed("]");
  expect(second.stdout.match(/books-/g)).toHaveLength(3);

  const { js } = await open(server.url);
  for (let account = 0; account < 30; account++) await js.publish(`accounts.${account}`, "booked");
  await until(() => (first.stdout + second.stdout).match(/booked/g)?.length === 30);
  for (const replica of [first, second]) {
    expect(replica.stdout).toContain("booked");
    replica.child.kill("SIGTERM");
    expect(await replica.result()).toMatchObject({ status: 0, stderr: "" });
  }
});

it("the limit holds across a replica's partitions", async () => {
  const before = code(`
    const starts = [];
    let running = 0, most = 0;
    async function book() {
      starts.push(Date.now());
      most = Math.max(most, ++running);
      await new Promise((resolve) => setTimeout(resolve, 5));
      running--;
    }
    for (let account = 0; account < 120; account++) await js.publish("accounts." + account);`);
  const after = code(`
    while (group.stats().completed < 120) await new Promise((resolve) => setTimeout(resolve, 20));
    console.log(JSON.stringify({ most, span: starts.at(-1) - starts[0] }));
    await nc.drain();`);
  const result = await runBlocks([setUp, before, ...section("A limit across partitions"), after]);
  expect(result).toMatchObject({ status: 0, stderr: "" });
  const { most, span } = JSON.parse(result.stdout);
  expect(most).toBe(4);
  // At 50 a second, the last 20 start in the third second.
  expect(span).toBeGreaterThan(1900);
});

it("a batch handler redrives every partition's dead letters, and can refuse one", async () => {
  const before = code(`
    const failing = await js.joinGroup("ACCOUNTS", { name: "books" }, (consumer) =>
      consumer.process((_, { deadLetter }) => deadLetter("bug"), { deadLetter: "dead.accounts", onError() {} }));
    for (let account = 0; account < 20; account++) await js.publish("accounts." + account, String(account));
    while (failing.stats().deadLettered < 20) await new Promise((resolve) => setTimeout(resolve, 20));
    await failing.stop();
    const bookAll = (batch, { deadLetter }) => {
      for (const msg of batch) msg.json() === 7 ? deadLetter(msg, "still bad") : console.log("booked");
    };`);
  const after = code(
    `console.log("left", (await jsm.streams.info("DEAD")).state.messages); await nc.drain();`,
  );
  const { status, stdout } = await runBlocks([setUp, before, ...section("Redriving"), after]);
  expect([status, stdout.match(/booked/g)?.length]).toEqual([0, 19]);
  expect(stdout).toMatch(/still bad[^]*left 1\n/);
});

it("changing the number of partitions under load loses and reorders nothing", async () => {
  const [update, deploy] = section("Changing the number of partitions");
  const before = code(`
    const next = Array(40).fill(0);
    let booked = 0, misplaced = 0, sent = 0;
    const book = async (msg) => {
      const [account, round] = msg.json();
      // The old partitions outlast the joining of the new group, if that does not wait for them.
      if (msg.subject.startsWith("partition.")) await new Promise((resolve) => setTimeout(resolve, 300));
      if (round !== next[account]++) misplaced++;
      booked++;
    };
    const send = () => js.publish("accounts." + (sent % 40), JSON.stringify([sent % 40, Math.floor(sent++ / 40)]));
    const earlier = await js.joinGroup("ACCOUNTS", { name: "books" }, (consumer) =>
      consumer.process(book, { key: (msg) => msg.subject }));
    // The old partitions have a backlog when the new ones get their first messages.
    earlier.pause();
    while (sent < 300) await send();
    const publishing = (async () => { while (sent < 600) await send(); })();`);
  const between = code(`await publishing; await earlier.stop();`);
  const after = code(`
    while (booked < 600) await sleep(20);
    console.log(booked, misplaced, group.assignments().length, group.stats().completed > 0);
    await nc.drain();`);
  const result = await (await startBlocks([setUp, before, update, between, deploy, after])).result(50_000);
  expect(result).toMatchObject({ status: 0, stdout: "600 0 12 true\n" });
});
