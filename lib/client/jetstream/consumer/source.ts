// Between a user's consume or fetch, which is a `Session`, and the `Puller` or `PushReceiver` that supplies it.
import type { DrainLimits } from "../../connection/core";
import type { Delivery } from "../acks/message";
import { within } from "../../../util/waiting";
import type { ReaderOwner } from "./reader";
import { PULL_GRACE_MS, type Withdrawal } from "./withdrawal";

/** How long a stop waits for the messages that were already on their way. */
export const STOP_TIMEOUT_MS = 1000;

/** While `stopping`, a source asks for no more, but what comes is still for the user. Once `stopped`, it is not. */
export type SourceState = "running" | "stopping" | "stopped";

export interface Source {
  readonly state: SourceState;
  /** How many messages came before the source had stopped. */
  readonly received: number;
  /** Whether the source holds more than nats.js would, by its own choice. */
  readonly grown: boolean;
  /** Set from `withdraw()` on, if naks must wait for the server to drop pulls. */
  readonly withdrawal?: Withdrawal | undefined;
  /** The user has asked for the first message. */
  start(): void;
  /** The message needs its place no longer. If the user has not `handled` it, it does not count towards the pace. */
  onFinished(message: Delivery, handled: boolean): void;
  /** A message that was finished is to be offered again. */
  onReadmitted(message: Delivery): void;
  /** Asks for no more. Resolves when nothing more can arrive, or returns nothing if that is so already. */
  withdraw(): Promise<unknown> | undefined;
  /** Withdraws, and calls the owner's `onEnd`. */
  end(error?: Error): void;
  /** Frees what the source still has, once the user has left. */
  dispose(): void;
}

/** What a session adds to the owner of a reader. None of these may throw. */
export interface SourceOwner extends ReaderOwner {
  /** Gets a message that someone else published to the inbox. Without this method, it is dropped. */
  onStray?(message: Delivery): void;
  onWorking?: ((message: Delivery) => void) | undefined;
  /** `requested` of the surplus have yet to arrive. */
  onSurplus?(count: number, requested?: number): void;
  /** The window is no larger than that of nats.js again. */
  onShrunk?(): void;
  /** Whether anything may yet be handed back. */
  holdsAny?(): boolean;
  onConnectionDrain?(limits: DrainLimits): Promise<void>;
  /** Follows `onEnd`. */
  onConnectionClose?(): void;
  /** The source has stopped. The owner calls `dispose` later. */
  onEnd?(error: Error | undefined): void;
}

/**
 * Calls back once late arrivals have come and their naks have left. Closing the connection before that would leave
 * them unsettled.
 */
export function afterHandBacks(source: Source, expectsAcks: boolean, callback: () => void): void {
  const unsubscribed = source.withdraw();
  const { withdrawal } = source;
  if (!unsubscribed || !expectsAcks) return callback();
  const handedBack = unsubscribed.then(() => (withdrawal?.holdsNaks ? withdrawal.done : undefined));
  void within(handedBack, performance.now() + STOP_TIMEOUT_MS + (withdrawal ? PULL_GRACE_MS : 0)).then(
    callback,
  );
}
