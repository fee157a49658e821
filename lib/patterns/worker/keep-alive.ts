import { millis } from "@nats-io/nats-core";
import type { KeepAliveTerms } from "../../client/connection/core";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { keepAliveTerms, shortestAckWait } from "../../client/jetstream/consumer/session-options";
import { skipsUndelivered } from "../../client/jetstream/consumer/pull-limits";
import type { Pin } from "./pin";
import type { HeldMessages } from "./transitions";

/** The addon allows this long between two calls of `extendKeepAlive`, on top of `max`. */
const MAX_PERIOD_MS = 1000;
const RENEWALS_PER_TIMEOUT = 4;

let owners = 0;

/**
 * Keeps held messages, the pin and the consumer itself from timing out, by the consumer's current settings. The addon's
 * keep-alive goes on for `max` without this, so a thread that is blocked for good does not hold its messages for ever.
 */
export class KeepAliveTimer {
  private readonly owner = (owners = (owners % 0x3fffffff) + 1);
  private timer: NodeJS.Timeout | undefined;
  private interval: number | undefined;
  private renewedAt = performance.now();

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly held: HeldMessages,
    private readonly max: number | undefined,
    private readonly pin: Pin | undefined,
  ) {}

  /** Nothing, if keep-alive is off. */
  get terms(): KeepAliveTerms | undefined {
    const { max, owner } = this;
    return max === undefined ? undefined : { ...keepAliveTerms(max, this.consumer.cached.config), owner };
  }

  /** Runs now, and then periodically. */
  readonly run = (): void => {
    const { consumer, held, terms, pin } = this;
    const { config } = consumer.cached;
    const { core } = consumer.context;
    this.stop();
    if (!core.writable) return;
    const inactive = millis(config.inactive_threshold ?? 0) || Infinity;
    const renewal = Math.min(pin?.timeout ?? Infinity, inactive) / RENEWALS_PER_TIMEOUT;
    let period = Math.min(MAX_PERIOD_MS, renewal);
    if (terms) {
      if (held.size > 0 || terms.interval !== this.interval) core.acks.extendKeepAlive(terms);
      this.interval = terms.interval;
    } else {
      period = Math.min(period, shortestAckWait(config) / 3);
      // Without keep-alive, only what this worker is retrying is kept from redelivery.
      const retried = held.all().filter((each) => each.state === "retry-wait" || each.ownRetry?.requeued);
      if (core.connected) for (const message of retried) message.working();
    }
    if (performance.now() >= this.renewedAt + renewal && (pin?.id || inactive < Infinity)) this.renew();
    this.timer = setTimeout(this.run, period).unref();
  };

  stop(): void {
    clearTimeout(this.timer);
  }

  /**
   * A pull renews the pin and the consumer, and a worker that is paused or full makes none. This one has expired when
   * it arrives, and could take no message if it had not.
   */
  private renew(): void {
    const { context, stream, name, cached } = this.consumer;
    const { group, id } = this.pin ?? {};
    if (skipsUndelivered(cached.config)) return;
    this.renewedAt = performance.now();
    context.core.publishUnbuffered(
      `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`,
      JSON.stringify({ batch: 1, max_bytes: 1, expires: 1, group, id: id || undefined }),
      context.core.newInbox(),
    );
  }
}
