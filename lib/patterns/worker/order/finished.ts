/** Sequences to a word, which keeps each word a small integer. */
const BITS = 30;
/** An ack floor that is stuck for days must not cost memory without limit. The oldest words are forgotten. */
const MAX_WORDS = 100_000;

/** The stream sequences above the ack floor that this worker has acked or terminated, as a sparse bitmap. */
export class FinishedSequences {
  private recent = new Map<number, number>();
  private older = new Map<number, number>();
  private floor = 0;

  add(seq: number): void {
    const word = Math.floor(seq / BITS);
    this.recent.set(word, (this.recent.get(word) ?? 0) | (1 << (seq % BITS)));
    if (this.recent.size >= MAX_WORDS) [this.older, this.recent] = [this.recent, new Map<number, number>()];
  }

  has(seq: number): boolean {
    const word = Math.floor(seq / BITS);
    return (((this.recent.get(word) ?? 0) | (this.older.get(word) ?? 0)) & (1 << (seq % BITS))) !== 0;
  }

  /** The server delivers nothing at or below its ack floor again. */
  forgetThrough(floor: number): void {
    const first = Math.floor(floor / BITS);
    if (first === this.floor) return;
    this.floor = first;
    for (const words of [this.recent, this.older]) {
      for (const word of words.keys()) if (word < first) words.delete(word);
    }
  }

  /** The consumer has gone back to this sequence, and what follows it must run again. */
  forgetFrom(seq: number): void {
    const first = Math.floor(seq / BITS);
    for (const words of [this.recent, this.older]) {
      for (const [word, bits] of words) {
        if (word > first) words.delete(word);
        else if (word === first) words.set(word, bits & ((1 << (seq % BITS)) - 1));
      }
    }
  }
}
