// The forms that read a durable consumer, each as an application would write it, with its default options.
import type { JsMsg } from "nats-native";
import { CONSUMER, type Site } from "./site.js";

/** Takes all of the messages, or throws. */
export type Work = (messages: JsMsg[]) => Promise<void>;

export interface Reader {
  /** Resolves when it has ended, with the error if there was one. */
  ended: Promise<unknown>;
  stop(): unknown;
}

export type StartReader = (site: Site, work: Work) => Promise<Reader>;

const MAX_ATTEMPTS = 3;
const RETRY_DELAY_MS = 10;

const failures = ({ deadLetter }: Site) => ({ deadLetter, maxAttempts: MAX_ATTEMPTS });

/** A `for await` loop, and another whenever one ends. A stop breaks out after the message in hand. */
function loop(open: () => Promise<AsyncIterable<JsMsg> & { stop(): void }>, work: Work): Reader {
  let stopped = false;
  let idle: { stop(): void } | undefined;
  async function read() {
    while (!stopped) {
      const messages = (idle = await open());
      if (stopped) messages.stop();
      for await (const message of messages) {
        idle = undefined;
        await work([message]).then(
          () => message.ack(),
          () => (message.info.deliveryCount < MAX_ATTEMPTS ? message.nak(RETRY_DELAY_MS) : message.term()),
        );
        if (stopped) break;
        idle = messages;
      }
    }
  }
  const stop = () => {
    stopped = true;
    idle?.stop();
  };
  return { ended: read().catch((error) => error), stop };
}

export const readers = {
  async consume({ js, name }, work) {
    const consumer = await js.consumers.get(name, CONSUMER);
    const opened = [await consumer.consume()];
    return loop(async () => opened.pop() ?? Promise.reject(new Error("the consume ended by itself")), work);
  },

  async fetch({ js, name }, work) {
    const consumer = await js.consumers.get(name, CONSUMER);
    return loop(() => consumer.fetch(), work);
  },

  async process(site, work) {
    const consumer = await site.js.consumers.get(site.name, CONSUMER);
    const options = { ...failures(site), backoff: [RETRY_DELAY_MS], concurrency: 4, onError() {} };
    const worker = await consumer.process((message) => work([message]), options);
    return { ended: worker.closed(), stop: () => worker.stop() };
  },

  async processBatch(site, work) {
    const consumer = await site.js.consumers.get(site.name, CONSUMER);
    const worker = await consumer.processBatch(work, {
      ...failures(site),
      backoff: [RETRY_DELAY_MS],
      onError() {},
    });
    return { ended: worker.closed(), stop: () => worker.stop() };
  },

  async receiver(site, work) {
    const receiver = await site.js.receiver(site.name, CONSUMER, failures(site));
    async function read() {
      for await (const batch of receiver) {
        await work(batch).then(
          () => receiver.acknowledgeAndResume(),
          (error) => receiver.nakAndResume(RETRY_DELAY_MS, error),
        );
      }
    }
    return { ended: read().catch((error) => error), stop: () => receiver.close() };
  },
} satisfies Record<string, StartReader>;
