import { PacedQueue } from "./paced-queue";

/** Status events for any number of `for await` loops. Each gets those from its `listen()` on. */
export class Broadcast<T extends object> {
  private readonly listeners = new Set<PacedQueue<T>>();
  private ended = false;

  listen(current?: T): AsyncIterable<T> {
    const listener: PacedQueue<T> = new PacedQueue<T>({ onEnd: () => this.listeners.delete(listener) });
    if (current) listener.push(current);
    if (this.ended) listener.end();
    else this.listeners.add(listener);
    return listener;
  }

  post(status: T): void {
    for (const listener of this.listeners) listener.push(status);
  }

  end(): void {
    this.ended = true;
    for (const listener of this.listeners) listener.end();
    this.listeners.clear();
  }
}
