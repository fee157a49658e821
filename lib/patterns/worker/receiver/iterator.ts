import { deferred, type Deferred, InvalidOperationError } from "@nats-io/nats-core";
import type { JsMsg } from "../../../client/jetstream/acks/message";
import type { Task } from "../message";

export type BatchResult = IteratorResult<JsMsg[], undefined>;

/** Passes batches to the application one at a time: idle, then suspended, then settling, then idle again. */
export class BatchIterator {
  /** The batch that the application has, until its settlement is over. */
  task: Task | undefined;
  /** Whether a batch has ever been asked for. */
  read = false;
  settling = false;
  ended = false;
  private asking: Deferred<BatchResult> | undefined;
  private failure: Error | undefined;
  private change: Deferred<void> | undefined;

  /** Whether the application waits for a batch. */
  get ready(): boolean {
    return this.asking !== undefined && !this.task;
  }

  next(): Promise<BatchResult> {
    this.read = true;
    if (this.asking) return Promise.reject(new InvalidOperationError("iterator is already yielding"));
    if (this.task && !this.settling) {
      return Promise.reject(
        new InvalidOperationError(
          "the receiver is suspended: call acknowledgeAndResume() or nakAndResume() before asking for the next batch",
        ),
      );
    }
    const asking = (this.asking = deferred());
    if (this.ended) this.end(this.failure);
    return asking;
  }

  give(task: Task): void {
    this.task = task;
    this.asking?.resolve({ value: task.messages.slice(), done: false });
    this.asking = undefined;
  }

  /** Resolves at the next `onChange`. */
  changed(): Promise<void> {
    return (this.change ??= deferred());
  }

  onChange(): void {
    this.change?.resolve();
    this.change = undefined;
  }

  /** @throws InvalidOperationError if it is not suspended. */
  beginSettling(method: string): Task {
    if (this.task && !this.settling) {
      this.settling = true;
      return this.task;
    }
    const why = this.ended ? "it is closed, and what was unsettled will come again" : "it has no open batch";
    throw new InvalidOperationError(`${method}() needs a suspended receiver: ${why}`);
  }

  endSettling(): void {
    this.task = undefined;
    this.settling = false;
  }

  /** The loop throws `failure` once, and is done from then on. */
  end(failure: Error | undefined): void {
    const { asking } = this;
    this.ended = true;
    this.asking = undefined;
    this.failure = asking ? undefined : failure;
    if (failure) asking?.reject(failure);
    else asking?.resolve({ value: undefined, done: true });
    this.onChange();
  }
}
