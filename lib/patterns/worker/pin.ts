import { millis, RequestError } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { apiRequest, classify } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";

const DEFAULT_TIMEOUT_MS = 120_000;
const UNPIN_TIMEOUT_MS = 1000;
/** Longer than an election. */
const RELEASE_TIMEOUT_MS = 10_000;

/** The types of nats.js leave this out of a consumer's info. */
interface GroupState {
  group: string;
  pinned_client_id?: string;
}

/** A worker's or receiver's hold on a `pinned_client` consumer. Its sessions set and clear `id`. */
export class Pin {
  id = "";
  private renewedAt = 0;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly group: string,
  ) {}

  /** Milliseconds between renewals. */
  get period(): number {
    const { priority_timeout } = this.consumer.cached.config;
    return (priority_timeout ? millis(priority_timeout) : DEFAULT_TIMEOUT_MS) / 4;
  }

  /** Whether another client has it, as the server last said. */
  get isStandby(): boolean {
    return this.id === "" && this.holder !== "";
  }

  private get holder(): string {
    const { priority_groups = [] } = this.consumer.cached as { priority_groups?: GroupState[] };
    return priority_groups.find(({ group }) => group === this.group)?.pinned_client_id ?? "";
  }

  /** Only a pull renews a pin. This one has expired when it arrives, and could take no message if it had not. */
  renewIfDue(now: number): void {
    if (this.id === "" || now < this.renewedAt + this.period) return;
    const { context, stream, name } = this.consumer;
    const pull = JSON.stringify({ batch: 1, max_bytes: 1, expires: 1, group: this.group, id: this.id });
    this.renewedAt = now;
    context.core.publishUnbuffered(
      `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`,
      pull,
      context.core.newInbox(),
    );
  }

  /** Lets a standby take over now. Never rejects. */
  async release(): Promise<void> {
    const { consumer, id, group } = this;
    const { context, stream, name } = consumer;
    if (id === "") return;
    this.id = "";
    const unpin = async (): Promise<void> => {
      // The request would unpin anyone.
      await consumer.probe();
      if (this.holder !== id) return;
      const request = apiRequest(context, `CONSUMER.UNPIN.${stream}.${name}`, { group }, UNPIN_TIMEOUT_MS);
      await request.catch((error: unknown) => {
        // The API has just answered, so this part of it is not imported, and asking again is of no use.
        const absent = error instanceof RequestError && error.isNoResponders();
        throw absent ? new Error("nothing answers CONSUMER.UNPIN") : error;
      });
    };
    const retryIf = (error: unknown): boolean => classify(error) === "transient";
    try {
      const deadline = performance.now() + RELEASE_TIMEOUT_MS;
      await retry(unpin, { backoff: new Backoff({ ref: false }), deadline, retryIf });
    } catch (error) {
      context.core.log.info?.(
        `warning: consumer ${name} stays pinned until its timeout: ${asError(error).message}`,
      );
    }
  }
}
