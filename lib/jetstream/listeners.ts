import { QueuedIteratorImpl } from "../compat/core";

/** The iterators that `status()` has given out. */
export class Listeners<Event> {
  private readonly all = new Set<QueuedIteratorImpl<Event>>();
  private closed = false;

  open(): AsyncIterable<Event> {
    const listener = new QueuedIteratorImpl<Event>();
    if (this.closed) listener.stop();
    else this.all.add(listener);
    void listener.iterClosed.then(() => this.all.delete(listener));
    return listener;
  }

  tell(event: Event): void {
    for (const listener of this.all) listener.push(event);
  }

  /** Each ends after its last event. Stopping it outright would lose those that it has not reached. */
  close(): void {
    this.closed = true;
    for (const listener of this.all) listener.push(() => listener.stop());
    this.all.clear();
  }
}
