/** A priority queue that gives the lowest `rank` first. An item's rank must not change while it is in the heap. */
export class Heap<T extends { rank: number }> {
  private readonly items: T[] = [];

  get first(): T | undefined {
    return this.items[0];
  }

  push(item: T): void {
    const { items } = this;
    let at = items.length;
    while (at > 0 && items[(at - 1) >> 1].rank > item.rank) {
      items[at] = items[(at - 1) >> 1];
      at = (at - 1) >> 1;
    }
    items[at] = item;
  }

  pop(): T | undefined {
    const { items, first } = this;
    const last = items.pop();
    if (!last || last === first) return first;
    let at = 0;
    for (let child = 1; child < items.length; child = 2 * at + 1) {
      if (child + 1 < items.length && items[child + 1].rank < items[child].rank) child++;
      if (items[child].rank >= last.rank) break;
      items[at] = items[child];
      at = child;
    }
    items[at] = last;
    return first;
  }
}
