// A stand-in for a server whose answers overtake its deliveries, on a clock that moves by 200 ms with each answer.
import { afterEach, expect, test, vi } from "vitest";
import { gatherRedeliveries } from "../../../lib/patterns/worker/redeliveries.js";

afterEach(() => void vi.restoreAllMocks());

/** Message 2 has come again, and 1 is unsettled. Gives what had arrived at the end, and how many answers that took. */
async function gather(late: { answer: number; seq: number; deliveryCount: number }[]) {
  const arrived: any[] = [{ message: { seq: 2, deliveryCount: 2 } }];
  const intake: any = { held: 1, holdAtLeast() {} };
  let answers = 0;
  vi.spyOn(performance, "now").mockImplementation(() => answers * 200);
  async function probe() {
    answers++;
    for (const message of late) if (message.answer === answers) intake.held = arrived.push({ message });
    return { num_ack_pending: 2, delivered: { stream_seq: 2 } };
  }
  await gatherRedeliveries({ probe } as any, intake, arrived, false);
  return { sequences: arrived.map(({ message }) => message.seq), answers };
}

test("a redelivery that several answers overtake is waited for", async () => {
  expect(await gather([{ answer: 4, seq: 1, deliveryCount: 2 }])).toEqual({ sequences: [2, 1], answers: 4 });
});

test("a fresh message ends the wait", async () => {
  expect(await gather([{ answer: 2, seq: 3, deliveryCount: 1 }])).toEqual({ sequences: [2, 3], answers: 2 });
});

test("so does a second in which nothing arrives", async () => {
  expect(await gather([])).toEqual({ sequences: [2], answers: 7 });
});
