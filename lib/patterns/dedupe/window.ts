/** The last `capacity` distinct ids that were added. Adding one that it has does not renew it. */
export class IdWindow implements Iterable<string> {
  /** How many ids have entered. One has left once `capacity` more have. */
  added = 0;
  private readonly members = new Set<string>();
  /** A ring once it is full. Taking a Set's first member again and again would rescan its deleted slots. */
  private readonly order: string[] = [];
  private oldest = 0;

  constructor(readonly capacity: number) {}

  get size(): number {
    return this.order.length;
  }

  has(id: string): boolean {
    return this.members.has(id);
  }

  /** False if it had the id already. */
  add(id: string): boolean {
    if (this.members.has(id)) return false;
    if (this.order.length < this.capacity) {
      this.order.push(id);
    } else {
      this.members.delete(this.order[this.oldest]);
      this.order[this.oldest] = id;
      this.oldest = (this.oldest + 1) % this.capacity;
    }
    this.members.add(id);
    this.added++;
    return true;
  }

  /** Oldest first. */
  [Symbol.iterator](): Iterator<string> {
    return this.members.values();
  }
}
