// How a pattern consumes: it opens a `Reader` on a pull consumer's handle, and is its `ReaderOwner`.
import type { ConsumerInfo, ConsumerNotification } from "@nats-io/jetstream";
import type { KeepAliveTerms } from "../../connection/core";
import type { Delivery, Settlement } from "../acks/message";

export interface ReaderOptions {
  /** How many messages the owner needs in hand to be busy. Below this, each free place is refilled at once. */
  minimum: number;
  /** The most messages to hold. Without it the window sizes itself, from `floor` or else `minimum` upwards. */
  prefetch?: number;
  floor?: number;
  /** What the owner still has from an earlier reader: this many places, and the pin. */
  held?: number;
  pinId?: string;
  /** Whether the reader ends with an error if its consumer is deleted. Otherwise it waits for a new one. */
  abortOnMissing?: boolean;
  pull?: { group?: string; idle_heartbeat?: number; expires?: number };
  /** Keeps each message from redelivery until it is settled or released. */
  keepAlive?: Omit<KeepAliveTerms, "guard">;
  /** The class of its messages. */
  Message?: typeof Delivery;
}

/** None of these may throw. */
export interface ReaderOwner {
  /** The message takes a place in the window until `Reader.release`. */
  onMessage(message: Delivery): void;
  onSettled?(message: Delivery, settlement: Settlement): void;
  onNotification?(notification: ConsumerNotification): void;
  /** The owner has slowed down while another client waits: it should nak this many that it has not started. */
  onSurplus?(count: number): void;
  /**
   * Lets the window of a `last_per_subject` consumer grow. Called when a jump in size may have made the server skip a
   * message. The owner then stops the reader, and reads on with another consumer.
   */
  onPossibleSkip?(): void;
  /** Called where the reader would look for its consumer or replace it. The owner then stops the reader. */
  onLost?(): void;
  /**
   * Takes the place of CONSUMER.INFO when the reader looks for its consumer: after a reconnect, missed heartbeats,
   * no responders or a deletion. It is repeated until it resolves, or `signal` aborts at a disconnect or stop.
   */
  findConsumer?(timeout: number, signal: AbortSignal): Promise<ConsumerInfo>;
}

/** Pulls for its owner, through reconnects and elections. A drain of the connection is left to the owner. */
export interface Reader {
  /** Whether the reader is pulling, or would if it had room. */
  readonly healthy: boolean;
  /** How many messages the reader may hold now. */
  readonly limit: number;
  /**
   * The most unsettled messages that the owner may hold now, those that it has released but not settled included.
   * This is the free room of `max_ack_pending`, or `Infinity` without one. Where a redelivery could cost a message,
   * it is 100, or `limit` if that is more. It follows the consumer's info, which reading it keeps fresh, so read it
   * at each decision. The reader does not enforce it.
   */
  readonly capacity: number;
  /** The id with which the server has pinned this reader, or empty. */
  readonly pinId: string;
  /** Frees the places of this many messages. */
  release(count: number): void;
  /** While paused the reader asks for nothing new. What it has asked for still arrives. */
  setPaused(paused: boolean): void;
  /** Asks until the owner holds this many, beyond the window and while paused too. Zero ends that. */
  holdAtLeast(count: number): void;
  /** Looks for the consumer as after a fault, but leaves open pulls as they are. */
  checkConsumer(): void;
  /**
   * Withdraws its pulls. `onMessage` gets what was on its way. Resolves when nothing more can come and the server
   * has dropped the pulls: a nak sent before that could be delivered to one of them, and wait out `ack_wait`.
   */
  stop(): Promise<void>;
  /** Resolves when it has ended, with the error that ended it, if one did. */
  closed(): Promise<void | Error>;
}

/** Stands between a consume and its user. Neither method throws. */
export interface MessageFilter {
  /**
   * Sees each message just before the user would. False keeps it from the user: the filter then settles it, or later
   * passes it to `readmit`, which screens it again or, if the consume has ended, hands it back.
   */
  screen(message: Delivery, readmit: (message: Delivery) => void): boolean;
  onSettled(message: Delivery, settlement: Settlement): void;
  onWorking?(message: Delivery): void;
  /** The consume has ended. The filter passes what it still keeps to `readmit`. */
  onEnd?(): void;
}
