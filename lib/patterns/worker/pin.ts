import { millis, RequestError } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { apiRequest, classify } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";
import { warn } from "../warn";

const DEFAULT_TIMEOUT_MS = 120_000;
const UNPIN_TIMEOUT_MS = 1000;
/** Longer than an election. */
const RELEASE_TIMEOUT_MS = 10_000;

/** The types of nats.js leave this out of a consumer's info. */
interface GroupState {
  pinned_client_id?: string;
}

/** A worker's or receiver's hold on a `pinned_client` consumer. */
export class Pin {
  private released = false;

  /** `currentId` gives the id with which the server has pinned its reader, or nothing. */
  constructor(
    private readonly consumer: ConsumerHandle,
    readonly group: string,
    private readonly currentId: () => string,
  ) {}

  get id(): string {
    return this.released ? "" : this.currentId();
  }

  /** How long it lasts without a pull, in milliseconds. */
  get timeout(): number {
    const { priority_timeout } = this.consumer.cached.config;
    return priority_timeout ? millis(priority_timeout) : DEFAULT_TIMEOUT_MS;
  }

  /** Whether another client has it, as the server last said. */
  get isStandby(): boolean {
    return this.id === "" && this.holder !== "";
  }

  /** A consumer has one pin, which the server reports under its first group whichever has won it. */
  private get holder(): string {
    const { priority_groups = [] } = this.consumer.cached as { priority_groups?: GroupState[] };
    return priority_groups.find((each) => each.pinned_client_id)?.pinned_client_id ?? "";
  }

  /** Lets a standby take over now. Never rejects. */
  async release(): Promise<void> {
    const { consumer, id, group } = this;
    const { context, stream, name } = consumer;
    if (id === "") return;
    this.released = true;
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
      warn(context.core.log, `consumer ${name} stays pinned until its timeout: ${asError(error).message}`);
    }
  }
}
