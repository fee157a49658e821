import type { Log } from "../../client/connection/log";
import { invalid } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import type { Delivery, Settlement } from "../../client/jetstream/acks/message";
import type { MessageFilter } from "../../client/jetstream/consumer/reader";
import { checkAckPolicy, type DedupeOptions, parseDedupe } from "./options";
import { IdWindow } from "./window";

export type Readmit = (message: Delivery) => void;

/** An id whose first copy is with the user. */
export interface Claim {
  /** The stream sequence of the first copy. */
  readonly seq: number;
  readonly repeats: { message: Delivery; readmit: Readmit }[];
}

/**
 * Lets one message of an id be with the user at a time, and none once one was acked.
 *
 * The owner reports an outcome for each message that passed: "nak" for one that it drops unsettled. Each repeat
 * that had to wait is passed to its `readmit` once, already acked if the first copy was.
 */
export class DuplicateFilter implements MessageFilter {
  readonly window: IdWindow;
  /** Called with each id that an ack adds to the window. */
  onAdded: ((id: string) => void) | undefined;
  protected readonly claims = new Map<string, Claim>();
  /** Taken before the user has the message, who may change its headers or data. */
  private readonly ids = new WeakMap<Delivery, string>();
  private readonly identify: NonNullable<DedupeOptions["id"]>;

  constructor(
    options: DedupeOptions,
    private readonly log: Log,
  ) {
    this.window = new IdWindow(options.window);
    this.identify = options.id ?? ((message) => message.headers?.get("Nats-Msg-Id"));
  }

  /** False for a message that is now settled, or that waits. Without `readmit`, none waits. */
  readonly screen = (message: Delivery, readmit?: Readmit): boolean => {
    if (!message.hasMetadata) return true;
    if (message.settlement !== undefined) return false;
    const id = this.idOf(message);
    if (this.window.has(id)) {
      this.ackDuplicate(message);
      return false;
    }
    if (!readmit) return true;
    let claim = this.claims.get(id);
    if (!claim) this.claims.set(id, (claim = { seq: message.seq, repeats: [] }));
    // A redelivery of the first copy passes: the user may have dropped the earlier delivery.
    const passes = claim.seq === message.seq;
    if (passes) this.onPassed?.(claim, message);
    else this.hold(claim, message, readmit);
    return passes;
  };

  readonly onSettled = (message: Delivery, settlement: Settlement): void => {
    if (!message.hasMetadata) return;
    const id = this.idOf(message);
    const acked = settlement === "ack";
    if (acked && this.window.add(id)) this.onAdded?.(id);
    const claim = this.claims.get(id);
    if (claim && (acked || claim.seq === message.seq)) this.endClaim(id, claim, acked);
  };

  onEnd(): void {
    for (const [id, claim] of [...this.claims]) this.endClaim(id, claim, false);
  }

  /**
   * Both forms of id are stored in buckets, so they cannot change. The time tells a message from the one that had its
   * sequence in an earlier stream of the same name.
   */
  idOf(message: Delivery): string {
    let id = this.ids.get(message);
    if (id !== undefined) return id;
    const given = this.givenId(message);
    id = given ? `i:${given}` : `s:${message.info.stream}:${message.seq}:${message.timestampNanos}`;
    this.ids.set(message, id);
    return id;
  }

  protected onPassed?(claim: Claim, message: Delivery): void;

  protected hold(claim: Claim, message: Delivery, readmit: Readmit): void {
    claim.repeats.push({ message, readmit });
  }

  protected endClaim(id: string, { repeats }: Claim, acked: boolean): void {
    this.claims.delete(id);
    // Acked now, since a stop before they are screened again would hand them back as unhandled.
    if (acked) for (const { message } of repeats) this.ackDuplicate(message);
    for (const { message, readmit } of repeats) readmit(message);
  }

  private ackDuplicate(message: Delivery): void {
    this.log.trace?.(`acking message ${message.seq} of ${message.info.stream} as a duplicate`);
    message.ack();
  }

  private givenId(message: Delivery): string {
    try {
      const id: unknown = this.identify(message) ?? "";
      if (typeof id === "string") return id;
      if (typeof id === "bigint" || (typeof id === "number" && Number.isFinite(id))) return String(id);
      // An async function's rejection must not go unhandled.
      if (id instanceof Promise) id.catch(() => undefined);
      // As text, all objects would be one id, and every message after the first a duplicate.
      const error = invalid("dedupe.id", "must return a string or a finite number", typeof id);
      this.logFallback(message, error.message);
    } catch (thrown) {
      // Only the name is logged, since the text of a parser's error quotes the payload.
      this.logFallback(message, `'dedupe.id' threw ${asError(thrown).name}`);
    }
    return "";
  }

  private logFallback({ seq, info }: Delivery, problem: string): void {
    this.log.error?.(`message ${seq} of ${info.stream} is filtered by its sequence: ${problem}`);
  }
}

/**
 * The filter that the `dedupe` option of a worker asks for, if any.
 *
 * @throws InvalidArgumentError
 */
export function duplicateFilter(option: unknown, consumer: ConsumerHandle): DuplicateFilter | undefined {
  const options = parseDedupe(option, false);
  if (!options) return undefined;
  checkAckPolicy(consumer.cached.config);
  return new DuplicateFilter(options, consumer.context.core.log);
}
