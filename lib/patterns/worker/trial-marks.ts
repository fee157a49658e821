// Evidence that a message kills the process. A high delivery count is none, since deploys and lost connections raise
// it too. A high count is grounds for a trial: a mark is stored before the run and removed at any outcome, so a mark that is
// found belongs to a run that never ended. docs/workers.md has the format, which later releases read.
import { asError } from "../../binding/errors/status";
import { classify } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";
import { within } from "../../util/waiting";
import { Bucket } from "../bucket";
import { warnAbout } from "../warn";
import type { WorkerMessage } from "./message";

const LIFETIME_MS = 7 * 24 * 3600 * 1000;
const REQUEST_TIMEOUT_MS = 2000;
/** After a failure, messages run without marks for this long. */
const RETRY_AFTER_MS = 30_000;

/** Resolves when no message of this thread runs alone. A crash takes every worker of the process with it. */
let lastAlone: Promise<unknown> = Promise.resolve();

/** The marks of one consumer's messages. No method rejects. */
export class TrialMarks {
  private usableAt = 0;
  private warned = false;
  private creating: Promise<unknown> | undefined;
  private readonly removals = new Set<Promise<unknown>>();
  private readonly bucket: Bucket;

  constructor(private readonly consumer: ConsumerHandle) {
    this.bucket = new Bucket(consumer.context, {
      name: "nats_native_trials",
      purpose: "marks messages that may be killing their process",
      stream: consumer.stream,
      ttl: LIFETIME_MS,
      bytes: { min: 2 ** 16, max: 8 * 2 ** 20 },
      evicts: true,
    });
  }

  get usable(): boolean {
    return performance.now() >= this.usableAt;
  }

  /** Sets `retry.mark` of each. */
  async lookUp(messages: WorkerMessage[]): Promise<void> {
    const read = async (message: WorkerMessage): Promise<void> => {
      message.retry.mark = parseMark(await this.bucket.get(this.keyOf(message), REQUEST_TIMEOUT_MS));
    };
    await Promise.all(messages.filter(({ retry }) => retry.mark === undefined).map(read))
      .catch((error: unknown) => {
        if (classify(error) !== "missing") throw error;
        return (this.creating ??= this.bucket.create().finally(() => (this.creating = undefined)));
      })
      .catch((error: unknown) => this.onFailure(error));
  }

  /** Marks these until `outcome` resolves. `removed` resolves once the marks are gone, or are overdue. */
  async begin(messages: WorkerMessage[], outcome: Promise<void>): Promise<{ removed: Promise<unknown> }> {
    const { mark = -1 } = messages[0].retry;
    let marked = false;
    let over = false;
    const removed = outcome.then(() => {
      over = true;
      return marked && within(this.remove(messages), performance.now() + REQUEST_TIMEOUT_MS);
    });
    if (mark >= 0) {
      const earlier = lastAlone;
      lastAlone = earlier.then(() => removed);
      await earlier;
    }
    if (!over && this.usable) {
      marked = true;
      const value = { version: 1, alone: mark + 1 };
      await this.write(messages, value).catch((error: unknown) => this.onFailure(error));
    }
    return { removed };
  }

  /** Resolves when every mark whose run has ended is removed. */
  async settled(): Promise<void> {
    await Promise.resolve();
    await Promise.all(this.removals);
  }

  private remove(messages: WorkerMessage[]): Promise<unknown> {
    const { core } = this.consumer.context;
    for (const message of messages) message.retry.mark = -1;
    const removal = retry(() => this.write(messages, undefined), {
      backoff: new Backoff({ ref: false }),
      retryIf: (error) => !core.isClosed() && classify(error) === "transient" && this.usable,
    })
      .catch(() => undefined)
      .finally(() => this.removals.delete(removal));
    this.removals.add(removal);
    return removal;
  }

  private async write(messages: WorkerMessage[], mark: object | undefined): Promise<void> {
    await Promise.all(messages.map((each) => this.bucket.put(this.keyOf(each), mark, REQUEST_TIMEOUT_MS)));
  }

  /** The time tells a message from the one that had its sequence in an earlier stream of the same name. */
  private keyOf({ seq, timestampNanos }: WorkerMessage): string {
    return `${this.consumer.stream}.${this.consumer.name}.${seq}.${timestampNanos}`;
  }

  private async onFailure(error: unknown): Promise<void> {
    const { core } = this.consumer.context;
    if (!core.connected || core.isClosed()) return;
    this.usableAt = classify(error) === "forbidden" ? Infinity : performance.now() + RETRY_AFTER_MS;
    if (this.warned) return;
    this.warned = true;
    warnAbout(
      this.consumer,
      `a message that kills the process cannot be given up (${asError(error).message}): see docs/permissions.md`,
    );
    // A process warning is printed in the next tick, and the next message may end the process.
    await new Promise((resolve) => process.nextTick(resolve));
  }
}

/** Values in an unknown format are ignored. */
function parseMark(text: string): number {
  try {
    const { version, alone } = JSON.parse(text) as Record<string, unknown>;
    return version === 1 && typeof alone === "number" ? alone : -1;
  } catch {
    return -1;
  }
}
