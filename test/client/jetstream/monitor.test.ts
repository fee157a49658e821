import { describe, expect, test } from "vitest";
import { ConsumerMonitor, type MonitorSettings } from "../../../lib/client/jetstream/consumer/monitor.js";

const monitorWith = (settings: Partial<MonitorSettings>) =>
  new ConsumerMonitor({ heartbeat: 0, probes: false, ordered: false, required: [], ...settings });

/** Lets time pass, and gives the times of the decisions. Probes are answered with `faulty`. */
function run(monitor: ConsumerMonitor, duration: number, { expecting = true, faulty = false } = {}) {
  const times: number[] = [];
  for (let now = monitor.period; now <= duration; now += monitor.period) {
    const decision = monitor.tick(expecting) && monitor.decide();
    if (decision) times.push(now);
    if (decision === "probe") monitor.onProbed(() => faulty);
  }
  return times;
}

function tickUntilDue(monitor: ConsumerMonitor) {
  for (let ticks = 0; !monitor.tick(true); ticks++) expect(ticks).toBeLessThan(100);
}

describe("heartbeats", () => {
  test("are reported from the second interval of silence on, with a count", () => {
    const monitor = monitorWith({ heartbeat: 1000 });
    expect(run(monitor, 5000)).toEqual([2000, 3000, 4000, 5000]);
    expect(monitor.missed).toBe(5);
    monitor.onHeard();
    expect(run(monitor, 2500)).toEqual([2000]);
    expect(monitor.missed).toBe(2);
  });

  test("are counted by their own interval when ticks are shorter", () => {
    expect(run(monitorWith({ heartbeat: 15_000, probes: true }), 50_000)).toEqual([30_000, 45_000]);
  });

  test("are not missed while the server owes none", () => {
    expect(run(monitorWith({ heartbeat: 1000 }), 9000, { expecting: false })).toEqual([]);
  });

  test("are not missed if one had arrived but was not yet delivered", () => {
    const monitor = monitorWith({ heartbeat: 1000 });
    tickUntilDue(monitor);
    monitor.onHeard();
    expect(monitor.decide()).toBeUndefined();
  });
});

describe("probes", () => {
  const active = (settings = {}) => {
    const monitor = monitorWith({ probes: true, ...settings });
    monitor.onActivity();
    return monitor;
  };

  test("come once after activity, and never for a consumer that stays idle", () => {
    expect(run(monitorWith({ probes: true }), 60_000)).toEqual([]);
    expect(run(active(), 60_000)).toEqual([2500]);
    expect(run(active({ probes: false, heartbeat: 30_000 }), 50_000)).toEqual([]);
  });

  test("do not come while messages do", () => {
    const monitor = active();
    for (let i = 0; i < 10; i++) {
      monitor.received++;
      expect(run(monitor, 2000)).toEqual([]);
    }
  });

  test("follow the messages of an ordered consumer, which may make no pulls", () => {
    const monitor = monitorWith({ probes: true, ordered: true });
    monitor.received++;
    expect(run(monitor, 60_000)).toEqual([2500]);
  });

  test("are ten seconds apart while all is well, unless the cluster changes", () => {
    const monitor = active();
    run(monitor, 2500);
    monitor.onActivity();
    expect(run(monitor, 10_000)).toEqual([10_000]);
    monitor.onClusterChange();
    expect(run(monitor, 10_000)).toEqual([2500]);
  });

  test("slow down while repairs bring no message", () => {
    expect(run(active(), 91_000, { faulty: true })).toEqual([2500, 6500, 14_500, 30_500, 60_500, 90_500]);
  });

  test.for([
    ["a message", (monitor: ConsumerMonitor) => monitor.received++],
    ["a recovery", (monitor: ConsumerMonitor) => monitor.beginSearch("recovering")],
  ] as const)("repair nothing if %s came before their answer", ([, event]) => {
    const monitor = active();
    tickUntilDue(monitor);
    expect(monitor.decide()).toBe("probe");
    event(monitor);
    monitor.onProbed(() => expect.unreachable());
    expect(monitor.state).not.toBe("probing");
  });
});

describe("a search", () => {
  test("runs once at a time, but a recovery takes over from a check", () => {
    const monitor = monitorWith({});
    const states = ["checking", "checking", "recovering", "recovering", "checking"] as const;
    expect(states.map((state) => monitor.beginSearch(state))).toEqual([true, false, true, false, false]);
  });

  test("waits for what is missing, unless the session requires it", () => {
    const monitor = monitorWith({ required: ["stream"] });
    expect(monitor.onFailure("consumer", false)).toBe("retry");
    expect(monitor.onFailure("stream", false)).toBe("stop");
    expect(monitor.notFound).toBe(1);
  });

  test("without an answer goes back to pulling, but replaces an ordered consumer", () => {
    expect(monitorWith({}).onFailure(undefined, false)).toBe("resume");
    expect(monitorWith({ ordered: true }).onFailure(undefined, false)).toBe("retry");
  });

  test.for([
    [0, 29],
    [1, -1],
  ])("gives up replacing a consumer only if it never delivered (%i messages)", ([received, stopsAt]) => {
    const monitor = monitorWith({ ordered: true });
    monitor.received = received;
    expect(Array.from({ length: 50 }, () => monitor.onFailure(undefined, true)).indexOf("stop")).toBe(
      stopsAt,
    );
  });
});
