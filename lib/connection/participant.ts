// Superseded by core.ts, and removed once nothing imports it.
import type { Command } from "../bridge/command";
import type { ConnectionListener, DrainLimits } from "./core";

export interface DrainTerms extends DrainLimits {
  patience: number;
}

export interface Participant extends Omit<ConnectionListener, "onDrain"> {
  onDrain?(terms: DrainTerms): Promise<unknown> | undefined;
}

export interface AckKeeper {
  keep(ack: Command): void;
  held(): Command[];
  released(): Promise<unknown> | undefined;
}
