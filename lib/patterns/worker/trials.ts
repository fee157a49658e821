// Evidence that a message kills the process. A high delivery count is none, since deploys and lost connections raise
// it too. It is grounds for a trial: a mark is stored before the run and removed at any outcome, so a mark that is
// found belongs to a run that never ended. docs/workers.md has the format, which later releases read.
import { nanos } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { asError } from "../../binding/errors/status";
import { apiRequest, classify, findMessage, hasCode, parsePubAck } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";
import { within } from "../../util/waiting";
import { warnAbout } from "../warn";
import type { Held } from "./held";

const BUCKET = "nats_native_trials";
const STREAM = `KV_${BUCKET}`;
const LIFETIME_MS = 7 * 24 * 3600 * 1000;
const MAX_BYTES = 8 * 2 ** 20;
const REQUEST_TIMEOUT_MS = 2000;
/** After a failure, messages run without marks for this long. */
const RETRY_AFTER_MS = 30_000;

/** Resolves when no message of this thread runs alone. A crash takes every worker of the process with it. */
let lastAlone: Promise<unknown> = Promise.resolve();

/** The marks of one consumer's messages. No method rejects. */
export class Trials {
  private usableAt = 0;
  private warned = false;
  private creating: Promise<unknown> | undefined;
  private readonly removals = new Set<Promise<unknown>>();

  constructor(private readonly consumer: ConsumerHandle) {}

  get usable(): boolean {
    return performance.now() >= this.usableAt;
  }

  /** Sets `detour.mark` of each. */
  async lookUp(messages: Held[]): Promise<void> {
    const read = async (message: Held): Promise<void> => {
      const query = { last_by_subj: this.subjectOf(message) };
      const found = await findMessage(this.consumer.context, STREAM, query, REQUEST_TIMEOUT_MS);
      message.detour.mark = parseMark(Buffer.from(found?.data ?? "", "base64").toString());
    };
    await Promise.all(messages.filter(({ detour }) => detour.mark === undefined).map(read))
      .catch((error: unknown) => {
        if (classify(error) !== "missing") throw error;
        return (this.creating ??= this.create().finally(() => (this.creating = undefined)));
      })
      .catch((error: unknown) => this.onFailure(error));
  }

  /** Marks these until `outcome` resolves. `removed` resolves once the marks are gone, or are overdue. */
  async begin(messages: Held[], outcome: Promise<void>): Promise<{ removed: Promise<unknown> }> {
    const { mark = -1 } = messages[0].detour;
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
      const value = JSON.stringify({ version: 1, alone: mark + 1 });
      await this.write(messages, value).catch((error: unknown) => this.onFailure(error));
    }
    return { removed };
  }

  /** Resolves when every mark whose run has ended is removed. */
  async settled(): Promise<void> {
    await Promise.resolve();
    await Promise.all(this.removals);
  }

  private remove(messages: Held[]): Promise<unknown> {
    const { core } = this.consumer.context;
    for (const { detour } of messages) detour.mark = -1;
    const removal = retry(() => this.write(messages, ""), {
      backoff: new Backoff({ ref: false }),
      retryIf: (error) => !core.isClosed() && classify(error) === "transient" && this.usable,
    })
      .catch(() => undefined)
      .finally(() => this.removals.delete(removal));
    this.removals.add(removal);
    return removal;
  }

  private async write(messages: Held[], value: string): Promise<void> {
    const { core, prefix } = this.consumer.context;
    // As for any KV bucket, a write to another domain or account goes through its API's prefix.
    const via = prefix === "$JS.API" ? "" : `${prefix}.`;
    const put = async (message: Held): Promise<void> => {
      const answer = parsePubAck(
        await core.requestBuffered(via + this.subjectOf(message), value, REQUEST_TIMEOUT_MS),
      );
      if (answer instanceof Error) throw answer;
    };
    await Promise.all(messages.map(put));
  }

  private async create(): Promise<void> {
    const { context, cached } = this.consumer;
    const config = {
      name: STREAM,
      description: "Marks of messages that nats-native workers suspect of killing their process",
      subjects: [`$KV.${BUCKET}.>`],
      max_msgs_per_subject: 1,
      max_age: nanos(LIFETIME_MS),
      max_bytes: MAX_BYTES,
      num_replicas: 1 + (cached.cluster?.replicas?.length ?? 0),
      allow_rollup_hdrs: true,
    };
    await apiRequest(context, `STREAM.CREATE.${STREAM}`, config, context.timeout).catch((error: unknown) => {
      if (!hasCode(error, JsErrCode.JSStreamNameExistErr)) throw error;
    });
  }

  /** The time tells a message from the one that had its sequence in an earlier stream of the same name. */
  private subjectOf({ seq, timestampNanos }: Held): string {
    return `$KV.${BUCKET}.${this.consumer.stream}.${this.consumer.name}.${seq}.${timestampNanos}`;
  }

  private async onFailure(error: unknown): Promise<void> {
    const { core } = this.consumer.context;
    if (!core.connected || core.isClosed()) return;
    this.usableAt = classify(error) === "forbidden" ? Infinity : performance.now() + RETRY_AFTER_MS;
    if (this.warned) return;
    this.warned = true;
    warnAbout(
      this.consumer,
      `a message that kills the process cannot be given up without the KV bucket ${BUCKET} ` +
        `(${asError(error).message}): see docs/permissions.md`,
    );
    // A process warning is printed in the next tick, and the next message may end the process.
    await new Promise((resolve) => process.nextTick(resolve));
  }
}

/** What is no mark of this version is no evidence. */
function parseMark(text: string): number {
  try {
    const { version, alone } = JSON.parse(text) as Record<string, unknown>;
    return version === 1 && typeof alone === "number" ? alone : -1;
  } catch {
    return -1;
  }
}
