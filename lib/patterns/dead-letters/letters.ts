import type { StreamInfo } from "@nats-io/jetstream";
import { MAX_TIMEOUT } from "../../binding/errors/arguments";
import { StreamConfigError } from "../errors";
import {
  apiRequest,
  attemptTimeout,
  classify,
  findMessage,
  type FoundMessage,
  type JetStreamContext,
} from "../../client/jetstream/api";
import { retry } from "../../util/retry";

/** Each step is tried for this many of the client's timeouts, which by default outlasts a leader election. */
const TIMEOUTS_PER_STEP = 4;

/** The dead-letter stream. It is read without a consumer, so that any retention will do and nothing is left behind. */
export class Letters {
  readonly stepTimeout: number;

  constructor(
    private readonly context: JetStreamContext,
    private readonly stream: string,
  ) {
    this.stepTimeout = Math.min(context.timeout * TIMEOUTS_PER_STEP, MAX_TIMEOUT);
  }

  /** @throws StreamConfigError if letters cannot be removed, since every run would then publish them again. */
  async lastSequence(): Promise<number> {
    const { context, stream } = this;
    const { config, state } = await this.step((timeout) =>
      apiRequest<StreamInfo>(context, `STREAM.INFO.${stream}`, undefined, timeout),
    );
    if (!config.deny_delete) return state.last_seq;
    throw new StreamConfigError(
      stream,
      "deny_delete",
      "denies deletes, so a redrive cannot remove its letters",
    );
  }

  next(seq: number, filter: string): Promise<FoundMessage | undefined> {
    return this.step((timeout) =>
      findMessage(this.context, this.stream, { seq, next_by_subj: filter }, timeout),
    );
  }

  async remove({ seq, time }: FoundMessage): Promise<void> {
    const { context, stream } = this;
    // It may have expired, or another redrive removed it. In a stream made anew, its sequence is another letter's.
    const isThere = async (timeout: number): Promise<boolean> =>
      (await findMessage(context, stream, { seq }, timeout))?.time === time;
    await this.step(async (timeout) => {
      if (!(await isThere(timeout))) return;
      try {
        await apiRequest(context, `STREAM.MSG.DELETE.${stream}`, { seq, no_erase: true }, timeout);
      } catch (error) {
        if (classify(error) !== "permanent" || (await isThere(timeout))) throw error;
      }
    });
  }

  private step<T>(attempt: (timeout: number) => Promise<T>): Promise<T> {
    let failures = 0;
    return retry(() => attempt(attemptTimeout(this.context, failures++)), {
      deadline: performance.now() + this.stepTimeout,
      retryIf: (error) => classify(error) === "transient",
    });
  }
}
