/** A queue that links its items, so that no operation depends on its length. An item is in one queue at most. */
export class LinkedQueue<T extends { next: T | undefined }> {
  first: T | undefined;
  private last: T | undefined;

  push(item: T): void {
    if (this.last) this.last.next = item;
    else this.first = item;
    this.last = item;
  }

  shift(): T | undefined {
    const item = this.first;
    if (!item) return undefined;
    this.first = item.next;
    item.next = undefined;
    if (!this.first) this.last = undefined;
    return item;
  }
}
