// What a service does, as data: its stream's content, its consumers, how it reads, and how each deployment ends.
import fc from "fast-check";

const KB = 1000;
const MAX_BYTES = 80_000 * KB;
const MAX_HANDLER_MS = 800;
/** What nats.js asks for by default. */
export const WINDOW = 100;

export interface Program {
  replicas: 1 | 3;
  /** They share one connection, and each has its own subjects. */
  consumers: number;
  /** Runs of `count` messages of `size` bytes: stored before the consumers exist, and published while they are read. */
  stored: { count: number; size: number }[];
  live: { count: number; size: number }[];
  /** How many subjects the messages of one consumer are spread over. */
  subjects: number;
  config: { ack_policy: string; deliver_policy: string; max_deliver?: number; max_ack_pending?: number };
  style: "iterator" | "callback" | "fetch";
  max_messages?: number;
  /** How long the handler of a loop waits for each message, on average, in milliseconds. */
  handlerTime: number;
  /** Milliseconds, each way. */
  delay: number;
  /** Each comes when the handler has had this share of the messages. After a cut the same process goes on. */
  endings: { by: "break" | "close" | "drain" | "cut" | "kill"; at: number }[];
  /** When the next process starts, and whether `ack_wait` passes before the program ends. */
  restart: "after ack_wait" | "at once" | "at once, and ack_wait never passes";
}

const run = fc.oneof(
  fc.record({ count: fc.integer({ min: 1, max: 4000 }), size: fc.constantFrom(0, 16, 230, 2 * KB) }),
  fc.record({ count: fc.integer({ min: 1, max: 300 }), size: fc.constantFrom(20 * KB, 100 * KB) }),
  fc.record({ count: fc.integer({ min: 1, max: 80 }), size: fc.constantFrom(500 * KB, 1000 * KB) }),
);

const drawn = fc.record({
  replicas: fc.constantFrom(1, 1, 3),
  consumers: fc.constantFrom(1, 1, 1, 1, 1, 2, 8, 20, 100, 500),
  stored: fc.array(run, { minLength: 1, maxLength: 3 }),
  live: fc.array(run, { maxLength: 2 }),
  subjects: fc.constantFrom(1, 50, 10_000),
  config: fc.record({
    ack_policy: fc.constantFrom("explicit", "explicit", "all", "none"),
    deliver_policy: fc.oneof(
      fc.constant("all"),
      fc.constantFrom("last", "new", "by_start_sequence", "by_start_time", "last_per_subject"),
    ),
    max_deliver: fc.constantFrom(undefined, undefined, undefined, 1, 2, 3, 10),
    max_ack_pending: fc.constantFrom(undefined, undefined, undefined, 10, 150, 20_000, -1),
  }),
  style: fc.constantFrom("iterator", "iterator", "callback", "fetch"),
  max_messages: fc.constantFrom(undefined, undefined, undefined, undefined, 10, 400),
  handlerTime: fc.constantFrom(0, 0.01, 0.1, 20),
  delay: fc.constantFrom(0, 1, 5),
  endings: fc.array(
    fc.record({
      by: fc.constantFrom("break", "close", "drain", "cut", "kill"),
      at: fc.integer({ min: 1, max: 80 }).map((percent) => percent / 100),
    }),
    { maxLength: 3 },
  ),
  restart: fc.constantFrom("after ack_wait", "at once", "at once, and ack_wait never passes"),
});

export function generate(seed: number): Program {
  const [program] = fc.sample(drawn, { seed, numRuns: 1, unbiased: true }) as Program[];
  const { config, endings } = program;
  endings.sort((a, b) => a.at - b.at);

  const runs = [...program.stored, ...program.live];
  const excess = runs.reduce((sum, { count, size }) => sum + count * size, 0) / MAX_BYTES;
  if (excess > 1) for (const each of runs) each.count = Math.ceil(each.count / excess);
  const messages = runs.reduce((sum, { count }) => sum + count, 0);
  program.handlerTime = Math.min(program.handlerTime, MAX_HANDLER_MS / messages);
  // Ten messages for each round trip would take too long.
  if (config.max_ack_pending === 10 || program.max_messages === 10) program.delay = 0;
  // Each replicated consumer is a Raft group, and hundreds of those take long to create.
  if (program.consumers > 20) program.replicas = 1;
  // The server refuses these without acks.
  if (config.ack_policy === "none") config.max_ack_pending = config.max_deliver = undefined;
  // Where the windows of dead readers can fill `max_ack_pending`, any client must wait for `ack_wait`.
  const { max_ack_pending = 1000 } = config;
  const mayFill = max_ack_pending > 0 && max_ack_pending <= endings.length * (program.max_messages ?? WINDOW);
  if (mayFill && program.restart !== "after ack_wait") program.restart = "at once";
  return program;
}
