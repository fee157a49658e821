import type { Delivery } from "../jetstream/acks/message";

/** One delivery, from its arrival until it is settled or handed back. */
export class Job {
  /** Failed attempts that were followed by another in place. */
  retries = 0;
  /** Whether the application has it, in a handler's attempt or a receiver's batch. */
  running = false;
  /** Set while it is being given up. */
  givingUp: AbortController | undefined = undefined;
  /** Whether it no longer counts towards the intake's limit. */
  released = false;
  done = false;

  constructor(readonly message: Delivery) {}

  get attempt(): number {
    return this.message.deliveryCount + this.retries;
  }

  get waiting(): boolean {
    return !this.running && !this.givingUp;
  }
}
