import type { ConsumerConfig } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import {
  keepAliveMax,
  type KeepAliveOption,
  shortestAckWait,
} from "../../client/jetstream/consumer/session-options";
import { type Claim, DuplicateFilter, type Readmit } from "./filter";
import { checkAckPolicy, type DedupeOption, type DedupeOptions, parseDedupe } from "./options";

/** A repeat that waits has no place in the consume's window, so this bounds them. */
const MAX_WAITING_BYTES = 16 * 1024 * 1024;
/** What a message costs beyond its payload, roughly. */
const MESSAGE_BYTES = 1024;
const MIN_TICK_MS = 10;

/**
 * The filter of a consume, whose user may drop a message without settling it. The server then redelivers it, perhaps
 * to another client, and no outcome ever comes. So a claim lasts only while the server waits for the first copy's ack.
 */
class ConsumeFilter extends DuplicateFilter {
  /** The milliseconds that each claim has left. Counted in ticks, so that a blocked event loop ends none. */
  private readonly remaining = new Map<Claim, number>();
  private waitingBytes = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    options: DedupeOptions,
    private readonly consumer: ConsumerHandle,
    private readonly keptAliveFor: number,
  ) {
    super(options, consumer.context.core.log);
  }

  /** The user has called `working()`, which restarts the server's wait. */
  onWorking(message: Delivery): void {
    const claim = message.hasMetadata ? this.claims.get(this.idOf(message)) : undefined;
    if (claim?.seq === message.seq) this.onPassed(claim, message);
  }

  protected override onPassed(claim: Claim, message: Delivery): void {
    const { config } = this.consumer.cached;
    this.remaining.set(claim, this.keptAliveFor + ackWaitOf(config, message.deliveryCount));
    if (this.timer) return;
    const period = Math.max(MIN_TICK_MS, shortestAckWait(config) / 3);
    this.timer = setInterval(() => this.tick(period), period).unref();
  }

  protected override hold(claim: Claim, message: Delivery, readmit: Readmit): void {
    // One repeat of each id always stays, since a nak may use up a message's last delivery.
    if (this.waitingBytes >= MAX_WAITING_BYTES && claim.repeats.length > 0)
      return message.nak(shortestAckWait(this.consumer.cached.config) / 3);
    this.waitingBytes += weight(message);
    super.hold(claim, message, readmit);
  }

  protected override endClaim(id: string, claim: Claim, acked: boolean): void {
    this.remaining.delete(claim);
    for (const { message } of claim.repeats) this.waitingBytes -= weight(message);
    super.endClaim(id, claim, acked);
  }

  private tick(period: number): void {
    for (const [id, claim] of [...this.claims]) {
      // Waiting must not use up a repeat's deliveries, nor send it to a client that has never heard of its id.
      for (const { message } of claim.repeats) message.working();
      const left = this.remaining.get(claim) ?? 0;
      if (left > 0) this.remaining.set(claim, left - period);
      else this.endClaim(id, claim, false);
    }
    if (this.claims.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function ackWaitOf(config: ConsumerConfig, delivery: number): number {
  const { backoff } = config;
  return backoff?.length ? millis(backoff[Math.min(delivery, backoff.length) - 1]) : shortestAckWait(config);
}

function weight(message: Delivery): number {
  return MESSAGE_BYTES + message.batch.data(message.at).length;
}

/**
 * The filter that the options of a consume ask for, if any.
 *
 * @throws InvalidArgumentError
 */
export function consumeFilter(
  { dedupe, keepAlive }: DedupeOption & KeepAliveOption,
  consumer: ConsumerHandle,
): DuplicateFilter | undefined {
  const options = parseDedupe(dedupe, false);
  if (!options) return undefined;
  checkAckPolicy(consumer.cached.config);
  return new ConsumeFilter(options, consumer, keepAliveMax(keepAlive) ?? 0);
}
