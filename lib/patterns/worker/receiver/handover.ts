import { deferred, type Deferred, InvalidOperationError } from "@nats-io/nats-core";
import type { JsMsg } from "../../../client/jetstream/acks/message";
import type { Job } from "../job";

type Result = IteratorResult<JsMsg[], undefined>;

const DONE: Result = { value: undefined, done: true };

/** Passes batches to the application one at a time: idle, then suspended, then settling, then idle again. */
export class Handover {
  /** The batch that the application has, until its settlement is over. */
  batch: Job[] | undefined;
  /** Whether a batch has ever been asked for. */
  read = false;
  settling = false;
  ended = false;
  private asking: Deferred<Result> | undefined;
  private failure: Error | undefined;
  private change: Deferred<void> | undefined;

  constructor(
    private readonly take: () => Job[] | undefined,
    /** `batch` has changed. */
    private readonly onChange: () => void,
  ) {}

  next(): Promise<Result> {
    this.read = true;
    if (this.asking) return Promise.reject(new InvalidOperationError("iterator is already yielding"));
    if (this.batch && !this.settling) {
      return Promise.reject(
        new InvalidOperationError(
          "the receiver is suspended: call acknowledgeAndResume() or nakAndResume() before asking for the next batch",
        ),
      );
    }
    const asking = (this.asking = deferred());
    this.serve();
    return asking;
  }

  /** Gives the application a batch or the end, if it is waiting for one. */
  serve(): void {
    const { asking, failure } = this;
    if (asking && this.ended) {
      this.asking = this.failure = undefined;
      if (failure) asking.reject(failure);
      else asking.resolve(DONE);
    } else if (asking && !this.batch && (this.batch = this.take())) {
      this.asking = undefined;
      for (const job of this.batch) {
        job.running = true;
        if (job.postponed) job.message.restore();
      }
      this.onChange();
      asking.resolve({ value: this.batch.map((job) => job.message), done: false });
    }
    this.change?.resolve();
    this.change = undefined;
  }

  /** Resolves when the state may have changed. */
  changed(): Promise<void> {
    return (this.change ??= deferred());
  }

  /** @throws InvalidOperationError if it is not suspended. */
  beginSettling(method: string): Job[] {
    if (this.batch && !this.settling) {
      this.settling = true;
      return this.batch;
    }
    const why = this.ended ? "it is closed, and what was unsettled will come again" : "it has no open batch";
    throw new InvalidOperationError(`${method}() needs a suspended receiver: ${why}`);
  }

  endSettling(): void {
    this.batch = undefined;
    this.settling = false;
    this.onChange();
    this.serve();
  }

  /** Takes away a batch that the application has not begun to settle. */
  revoke(): Job[] {
    const { batch } = this;
    if (!batch || this.settling) return [];
    this.endSettling();
    return batch;
  }

  end(failure: Error | undefined): void {
    this.ended = true;
    this.failure = failure;
    this.serve();
  }
}
