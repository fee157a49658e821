import type { StreamConfig } from "@nats-io/jetstream";
import { classify, type JetStreamContext, streamInfo } from "../../client/jetstream/api";
import { StreamConfigError } from "../errors";
import { REQUEST_TIMEOUT_MS } from "./membership";
import { describePartitioning } from "./partitions";

/** Follows the config of a group's stream, and reports a change of its partitions. */
export class StreamMonitor {
  /** The stream's config as last read. */
  config: StreamConfig | undefined;
  /** The partitioning with which the member joined. */
  private expected: string | undefined;
  private forbidden = false;
  private changed = false;

  constructor(
    private readonly context: JetStreamContext,
    private readonly stream: string,
    known: StreamConfig | undefined,
  ) {
    if (known) this.compare(known);
  }

  /** Whether the stream now partitions otherwise than when the member joined. */
  get repartitioned(): boolean {
    return this.changed;
  }

  /** Never rejects: the workers report a stream that is missing or out of reach. */
  async refresh(): Promise<void> {
    if (this.forbidden) return;
    try {
      this.compare((await streamInfo(this.context, this.stream, REQUEST_TIMEOUT_MS)).config);
    } catch (error) {
      this.forbidden ||= classify(error) === "forbidden";
    }
  }

  private compare(config: StreamConfig): void {
    const actual = describePartitioning(config);
    const wasChanged = this.changed;
    this.config = config;
    this.expected ??= actual;
    this.changed = actual !== this.expected;
    if (!this.changed || wasChanged) return;
    const problem =
      `has changed its partitioning from ${this.expected} to ${actual} under a running group, which may now miss ` +
      'or reorder messages: change it back, or see "Changing the number of partitions" in docs/scaling.md';
    this.context.core.report(new StreamConfigError(this.stream, "subject_transform", problem));
  }
}
