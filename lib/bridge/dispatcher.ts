import type { NativeConnection } from "./addon";
import { Batch, SubjectCache } from "./batch";
import { RecordWord } from "./layout";
import { dispatchBudget } from "../util/time-budget";

export interface RecordHandler {
  /** Returns false to let promises settle before the next record. Does not throw. */
  onRecord(batch: Batch, at: number): boolean;
}

/** Hands the addon's records to a handler, in order, for a share of each pass of the event loop. */
export class Dispatcher {
  private readonly subjects = new SubjectCache();
  private batch: Batch | undefined;
  private at = 0;

  constructor(
    private readonly link: Pick<NativeConnection, "take">,
    private readonly handler: RecordHandler,
  ) {}

  /** The addon calls this again only after a `take()` that found nothing. */
  readonly run = (): void => {
    for (;;) {
      const batch = this.batch ?? this.take();
      if (!batch) return;
      for (const end = batch.bytes.length; this.at < end;) {
        if (!dispatchBudget.allows()) return dispatchBudget.defer(this.run);
        const { at } = this;
        this.at += batch.word(at, RecordWord.Size);
        if (!this.handler.onRecord(batch, at)) return dispatchBudget.defer(this.run);
      }
      this.batch = undefined;
    }
  };

  private take(): Batch | undefined {
    const bytes = this.link.take();
    this.at = 0;
    return (this.batch = bytes && new Batch(bytes, this.subjects));
  }
}
