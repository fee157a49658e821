// The addon as lib/binding sees it, with nothing above to check its arguments.
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { addon, type NativeConnection } from "../../lib/binding/addon.js";
import { Batch, SubjectCache } from "../../lib/binding/batch.js";
import { type Command, command, decodeCommand } from "../../lib/binding/command.js";
import { Control, Kind, Op, Sleep } from "../../lib/binding/layout.js";
import { Dispatcher } from "../../lib/binding/dispatcher.js";
import { Ring, ringMemory } from "../../lib/binding/ring.js";
import { cleanup, startMockServer, until } from "../support/index.js";
import { nothingLive } from "./setup.js";

const SETTINGS = { inboundLimit: 1 << 30, pingInterval: 60_000, maxPingOut: 2 };

function rawLink() {
  const memory = ringMemory();
  const kinds: Kind[] = [];
  const returned: Uint8Array[] = [];
  const link: NativeConnection = new (addon().NativeConnection)(SETTINGS, memory, () => pump.run());
  const pump = new Dispatcher(link, {
    onRecord(batch, at) {
      const kind = batch.kind(at);
      kinds.push(kind);
      if (kind === Kind.Returned) returned.push(batch.data(at));
      if (kind === Kind.Greeting) link.secure(undefined);
      if (kind === Kind.Challenge) link.introduce("CONNECT {}\r\n");
      return true;
    },
  });
  cleanup(() => link.dispose());
  const dial = (url: string) => link.dial({ url, inboxPrefix: "", timeout: 20_000, tlsFirst: undefined });
  return { memory, link, kinds, returned, dial };
}

describe("the ring", () => {
  // With no connection the addon hands every ack back, which makes a round trip through both encodings.
  it.each([
    ["a reader that keeps up", true],
    ["a reader that sleeps until it is full", false],
  ])("carries any commands in order, through wraps and spills, with %s", async (_, rings) => {
    const { memory, link, returned } = rawLink();
    let spills = 0;
    const ring = new Ring(memory, {
      wake: () => void (rings && link.wake()),
      spill(head, body) {
        if (head.length === 0) spills++;
        link.spill(head, body);
      },
    });
    const text = fc.string({ unit: "grapheme", maxLength: 30 });
    const word = fc.nat(2 ** 31 - 1);
    const body = fc
      .oneof({ weight: 9, arbitrary: fc.nat(3000) }, { weight: 1, arbitrary: fc.nat(70_000) })
      .map((size) => "b".repeat(size));
    const ack = fc.record({
      id: fc.double(),
      duration: fc.double(),
      sequence: fc.double(),
      limit: word,
      lease: word,
      call: word,
      consumer: word,
      subject: text,
      reply: text,
      headers: text,
      body,
    });
    const property = fc.asyncProperty(
      fc.array(fc.tuple(ack, fc.integer({ min: 1, max: 150 })), { maxLength: 6 }),
      async (runs) => {
        const sent = runs.flatMap(([fields, count]) =>
          Array.from({ length: count }, (_, index): Command => ({
            ...fields,
            op: Op.AckText,
            lease: index || fields.lease,
          })),
        );
        for (const each of sent) ring.write(each);
        link.wake();
        await until(() => returned.length >= sent.length, { interval: 1 });
        expect(returned.splice(0).map(decodeCommand)).toEqual(sent);
        await until(() => !ring.holds(1), { interval: 1 });
      },
    );
    await fc.assert(property, { seed: 5, numRuns: 40 });
    if (!rings) expect(spills).toBeGreaterThan(0);
  });

  it.each([3, 20_000])(
    "keeps %i gathered acks in order with other commands, even after a throw",
    async (count) => {
      const { memory, link, returned } = rawLink();
      const ring = new Ring(memory, link);
      const record = new Batch(Buffer.alloc(256), new SubjectCache());
      const write = () => {
        for (let id = 0; id < count; id++) {
          const body = "b".repeat(id % 2 ? 10 : 5000);
          if (id % 5001 === 5000) ring.write({ ...command(Op.AckText), id, body });
          else ring.acknowledge(Op.Ack, record, 0, id, 0, 0);
        }
        throw new Error("a listener failed");
      };
      expect(() => ring.gather(write)).toThrow("a listener failed");
      await until(() => returned.length === count);
      ring.acknowledge(Op.Ack, record, 0, count, 0, 0);
      await until(() => returned.length === count + 1);
      expect(returned.findIndex((bytes, index) => decodeCommand(bytes).id !== index)).toBe(-1);
    },
  );

  it("asks for a cork at the third ring of a tick, and then rings once at its end", async () => {
    const memory = ringMemory();
    const rings: unknown[] = [];
    const ring = new Ring(memory, { wake: (cork) => void rings.push(cork), spill() {} });
    const writeWhile = (sleep: Sleep, count: number) => {
      for (let written = 0; written < count; written++) {
        new Int32Array(memory.buffer)[Control.Sleep] = sleep;
        ring.write(command(Op.Publish, "a"));
      }
    };
    writeWhile(Sleep.Asleep, 3);
    writeWhile(Sleep.Corked, 50);
    expect(rings).toEqual([false, false, true]);
    await until(() => rings.length > 3);
    writeWhile(Sleep.Asleep, 1);
    expect(rings).toEqual([false, false, true, false, false]);
  });

  it("loses no wake-up, whenever the reader falls asleep", async () => {
    const { memory, link, returned } = rawLink();
    const ring = new Ring(memory, link);
    const count = 20_000;
    for (let index = 0; index < count; index++) {
      ring.write({
        ...command(Op.AckText),
        call: index,
        body: "b".repeat(index % 3001 === 0 ? 40_000 : (index * 7919) % 700),
      });
      // No later command makes up for a lost wake-up here, and the next one races with the reader's going to sleep.
      if (index % 50 > 4) continue;
      for (const deadline = performance.now() + 20_000; ring.holds(1);) {
        if (performance.now() > deadline) expect.unreachable(`command ${index} woke no one`);
      }
    }
    await until(() => returned.length === count);
    expect(returned.findIndex((bytes, index) => decodeCommand(bytes).call !== index)).toBe(-1);
  });
});

describe("the raw addon", () => {
  const detached = new Uint8Array(8);
  structuredClone(detached.buffer, { transfer: [detached.buffer] });
  const hostile = new Proxy({}, { get: () => expect.unreachable("a getter threw") });
  const odd = [
    detached,
    hostile,
    Symbol(),
    1n,
    NaN,
    -1,
    1e300,
    () => {},
    new Float64Array(3),
    new Uint8Array(64).fill(255),
  ];
  const value = fc.oneof(
    fc.anything({ withTypedArray: true }),
    fc.nat(odd.length - 1).map((index) => odd[index]),
  );
  const survives = (call: () => unknown) => {
    try {
      call();
    } catch (error) {
      expect(error).toBeInstanceOf(Error);
    }
  };

  it("refuses a ring that could be detached, or is of another size", () => {
    for (const memory of [new Uint8Array(ringMemory().length), ringMemory().subarray(8), undefined]) {
      expect(() => new (addon().NativeConnection)(SETTINGS, memory!, () => {})).toThrow(TypeError);
    }
  });

  it("takes any value in any method, also once disposed", async () => {
    const { link } = rawLink();
    const methods = Object.getOwnPropertyNames(Object.getPrototypeOf(link)).filter(
      (name) => !["constructor", "dispose", "close"].includes(name),
    );
    for (const state of ["open", "disposed"]) {
      for (const [name, first, second] of fc.sample(fc.tuple(fc.constantFrom(...methods), value, value), {
        seed: 6,
        numRuns: 1000,
      })) {
        const method = (link as any)[name];
        survives(() => method.call(link, first, name === "awaitAck" ? 0 : second));
        expect(() => method.call(first, second), state).toThrow(TypeError);
        survives(() => new (addon().NativeConnection as any)(first, second, first));
      }
      link.dispose();
    }
    await nothingLive();
  });

  it("survives a getter that disposes the link during a call", async () => {
    const { link } = rawLink();
    link.dial({
      get url() {
        return (link.dispose(), "");
      },
      inboxPrefix: "",
      timeout: 1,
      tlsFirst: undefined,
    });
    await nothingLive();
  });

  it("survives any commands, and any bytes in the ring, while connected", async () => {
    const mock = await startMockServer();
    const { memory, link, kinds, dial } = rawLink();
    dial(mock.url);
    await until(() => kinds.includes(Kind.Up));
    // What follows is no valid protocol, which the mock would object to.
    (await mock.client()).socket.removeAllListeners("data");
    const ring = new Ring(memory, link);
    const fields = fc.record({
      op: fc.nat(Op.AckSync + 1),
      id: fc.double(),
      duration: fc.double(),
      sequence: fc.double(),
      limit: fc.integer(),
      lease: fc.integer(),
      call: fc.integer(),
      consumer: fc.integer(),
      subject: fc.string(),
      reply: fc.string(),
      headers: fc.string(),
      body: fc.string(),
    });
    for (const each of fc.sample(fields, { seed: 7, numRuns: 1000 }))
      ring.write({ ...command(Op.Ping), ...each });
    await until(() => !ring.holds(1));
    const words = new Int32Array(memory.buffer);
    for (const [at, word, head] of fc.sample(
      fc.tuple(fc.nat(words.length - 1), fc.integer(), fc.nat(1.25 * memory.length)),
      {
        seed: 8,
        numRuns: 300,
      },
    )) {
      words[at] = word;
      words[0] = head;
      link.spill(new Uint8Array(0), new Uint8Array(0));
      link.wake();
    }
    link.close(0);
    await until(() => kinds.includes(Kind.Closed));
    link.dispose();
    await nothingLive();
  });

  it("ends a dial that a close overtakes", async () => {
    const mock = await startMockServer({ info: false });
    const { link, kinds, dial } = rawLink();
    dial(mock.url);
    link.close(0);
    await until(() => kinds.includes(Kind.Closed));
    expect(kinds).toEqual([Kind.Down, Kind.Closed]);
  });
});
