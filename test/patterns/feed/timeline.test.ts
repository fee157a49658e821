import { expect, test } from "vitest";
import { Timeline } from "../../../lib/patterns/feed/timeline";

function setUp() {
  const seen: string[] = [];
  const timeline = new Timeline(
    {
      reset: () => seen.push("reset"),
      push: ({ type, label }) => seen.push(`${type} ${label}`),
      initialDone: () => seen.push("done"),
    },
    () => seen.push("scanned"),
  );
  /** Each label is a subject and a sequence. */
  const accept = (...labels: string[]) => {
    for (const label of labels) {
      const entry = { label, subject: label[0], type: "update" };
      timeline.accept(Number(label.slice(1)), entry);
    }
  };
  return { seen, timeline, accept };
}

test("ends a snapshot at the first subject that comes twice", () => {
  const { seen, timeline, accept } = setUp();
  timeline.beginInitial("snapshot", 1);
  timeline.attach({ lastMatch: 5, lastSequence: 2 }, false);
  accept("a1", "b2", "c3", "a4", "d5");
  expect(seen).toEqual(["snapshot a1", "snapshot b2", "snapshot c3", "done", "update a4", "update d5"]);
});

test.each(["snapshot", "historical"] as const)("ends a %s whose last message was removed", (type) => {
  for (const end of [(it) => it.accept("c6"), (it) => it.timeline.caughtUp(5)]) {
    const it = setUp();
    it.timeline.beginInitial(type, 1);
    it.timeline.attach({ lastMatch: 5, lastSequence: 5 }, false);
    it.accept("a1");
    end(it);
    if (type === "historical") {
      expect(it.seen.splice(0)).toEqual(["scanned"]);
      it.timeline.attach({ lastMatch: 6, lastSequence: 6 }, false);
      it.accept("a1");
    }
    expect(it.seen.slice(0, 2)).toEqual([`${type} a1`, "done"]);
  }
});

test("picks the rest of an interrupted snapshot itself, however often it is interrupted", () => {
  const { seen, timeline, accept } = setUp();
  timeline.beginInitial("snapshot", 1);
  timeline.attach({ lastMatch: 4, lastSequence: 4 }, false);
  accept("a1");
  for (const [start, scans, ...read] of [
    [2, true, "b2"],
    [2, true, "b2", "c3", "b4", "c5"],
    [3, false, "c3"],
    [4, false, "b4", "c5", "a6", "a7"],
  ]) {
    timeline.interrupt();
    expect([timeline.start(), timeline.needsScan]).toEqual([start, scans]);
    timeline.attach({ lastMatch: 6, lastSequence: 6 }, true);
    accept(...read);
  }
  expect(seen.join()).toBe(
    "snapshot a1,scanned,snapshot c3,snapshot b4,done,recovered c5,recovered a6,update a7",
  );
});

test("starts an interrupted history afresh", () => {
  const { seen, timeline, accept } = setUp();
  timeline.beginInitial("historical", 2);
  timeline.attach({ lastMatch: 3, lastSequence: 3 }, false);
  accept("a1", "a2");
  expect(timeline.start()).toBe(1);
  timeline.attach({ lastMatch: 4, lastSequence: 4 }, true);
  accept("a1", "a2", "a3", "a4", "a5");
  expect(timeline.start()).toBe(3);
  timeline.attach({ lastMatch: 5, lastSequence: 5 }, false);
  accept("a3", "a4", "a5");
  expect(seen).toEqual(["scanned", "historical a3", "historical a4", "done", "update a5"]);
});

test("repeats nothing for a consumer that starts early, and counts other subjects' messages as passed", () => {
  const { seen, timeline, accept } = setUp();
  timeline.beginLive(3);
  timeline.attach({ lastMatch: 4, lastSequence: 9 }, true);
  accept("a2", "a3", "a4");
  expect([seen, timeline.position]).toEqual([["recovered a4"], 9]);
});

test("owes a reset across outages, and pays it once, for an empty snapshot too", () => {
  const { seen, timeline } = setUp();
  timeline.beginLive(7);
  timeline.resync();
  timeline.attach({ lastMatch: 2, lastSequence: 2 }, true);
  expect([seen, timeline.resetPending, timeline.start()]).toEqual([[], true, "latest"]);
  timeline.attach({ lastMatch: 0, lastSequence: 2 }, true);
  expect([seen, timeline.position]).toEqual([["reset", "done"], 2]);
});
