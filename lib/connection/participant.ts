import type { Command } from "../bridge/command";

/** How long a drain waits for a participant. */
export interface DrainTerms {
  /** When to be done, on the clock of `performance.now()`. */
  deadline: number;
  /** Milliseconds to wait for a `for await` loop that takes no message: it may be awaiting the drain itself. */
  patience: number;
}

/** Something above the connection that follows its state. Each call is synchronous with the change. */
export interface Participant {
  onDisconnect?(): void;
  onReconnect?(): void;
  /** The server has announced that another has left its cluster. */
  onServerLeft?(): void;
  /** Stops taking work and finishes what it has, by the deadline. Publishes and requests still work. */
  onDrain?(terms: DrainTerms): Promise<unknown> | undefined;
  /** `close()` was called, or the connection has given up. Acks issued in this call are still sent. */
  onClose?(): void;
}

/** Keeps the acks that could not be sent, until they can. */
export interface AckKeeper {
  keep(ack: Command): void;
  /** How many it has. */
  count(): number;
  /** Resolves when it has none or the connection is down. Nothing, if that is so already. */
  released(): Promise<unknown> | undefined;
}
