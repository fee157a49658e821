// No program fares worse here than on nats.js. DIFFERENTIAL_SEEDS=1-300 runs other seeds, and DIFFERENTIAL_MODULE
// names another build's dist/index.js to put in this package's place.
import { describe, expect, test } from "vitest";
import { startCluster, startServer } from "../support/index.js";
import { generate, type Program, WINDOW } from "./program.js";
import { type Outcome, runOnBoth } from "./run.js";

const [first, last = first] = (process.env.DIFFERENTIAL_SEEDS ?? "97-100").split("-").map(Number);
const seeds = Array.from({ length: last - first + 1 }, (_, index) => first + index);
const servers = { 1: await startServer(), 3: (await startCluster({ advertise: false })).nodes[0] };

/** How many messages of one consumer any client may lose or exhaust unseen: a window for each ending that can do so. */
function allowance({ config, endings, restart, max_messages = WINDOW }: Program): number {
  const harmful = endings.filter(({ by }) => {
    if (config.ack_policy === "none" || config.max_deliver !== undefined) return true;
    // An ack of a later message settles what the last reader held, unless that is redelivered first.
    return config.ack_policy === "all" && (by === "cut" || restart !== "after ack_wait");
  });
  return harmful.length * max_messages;
}

/** A server cuts a connection that has 64 MiB waiting, and counts a write in full until it ends. */
function windowsCanOverflow({ stored, live, consumers, max_messages = WINDOW }: Program): boolean {
  const sizes = [...stored, ...live]
    .flatMap(({ count, size }) => Array(count).fill(size))
    .sort((a, b) => b - a);
  return sizes.slice(0, consumers * max_messages).reduce((sum, size) => sum + size, 0) > 32 * 2 ** 20;
}

async function expectNoWorse(program: Program): Promise<void> {
  const { ours, theirs, total } = await runOnBoth(program, servers[program.replicas]);
  // Where it can happen to either client, chance decides which one is cut.
  const byChance = windowsCanOverflow(program) ? 1 : 0;
  const cuts = Array.from({ length: ours.disconnects }, () => ({ by: "cut" as const, at: 0 }));
  const allowed = allowance({ ...program, endings: [...program.endings, ...cuts] });
  const beyondWindow = ({ gone }: Outcome) =>
    gone.reduce((sum, count) => sum + Math.max(0, count - allowed), 0);
  const context = `of ${total} messages in ${JSON.stringify(program)}`;
  expect(ours.crashes, `crashes ${context}`).toEqual([]);
  expect(ours.disconnects, `disconnects ${context}`).toBeLessThanOrEqual(theirs.disconnects + byChance);
  expect(beyondWindow(ours), `lost or exhausted ${context}`).toBeLessThanOrEqual(beyondWindow(theirs));
  expect(ours.undelivered, `undelivered ${context}`).toBeLessThanOrEqual(theirs.undelivered);
}

const plain: Program = {
  replicas: 1,
  consumers: 1,
  stored: [],
  live: [],
  subjects: 10_000,
  config: { ack_policy: "explicit", deliver_policy: "all" },
  style: "iterator",
  handlerTime: 0,
  delay: 1,
  endings: [],
  restart: "at once",
};

describe("known hard programs", () => {
  test("large messages under AckPolicy.All are redelivered after a crash", () =>
    expectNoWorse({
      ...plain,
      stored: [{ count: 60, size: 500_000 }],
      config: { ack_policy: "all", deliver_policy: "all" },
      handlerTime: 12,
      delay: 0,
      endings: [{ by: "kill", at: 0.3 }],
      restart: "after ack_wait",
    }));

  test("two readers of a backlog are killed in turn", () =>
    expectNoWorse({
      ...plain,
      stored: [{ count: 12_000, size: 16 }],
      endings: [
        { by: "kill", at: 0.4 },
        { by: "kill", at: 0.7 },
      ],
      restart: "at once, and ack_wait never passes",
    }));

  test("the last values of many subjects jump in size", () =>
    expectNoWorse({
      ...plain,
      stored: [
        { count: 5000, size: 16 },
        { count: 400, size: 300_000 },
      ],
      config: { ack_policy: "explicit", deliver_policy: "last_per_subject" },
      restart: "at once, and ack_wait never passes",
    }));
});

test.each(seeds)("generated program %i", { timeout: 120_000 }, (seed) => expectNoWorse(generate(seed)));
