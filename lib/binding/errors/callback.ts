// What nats.js 3.5 does with a failure of the user's code. The nats-core that this package depends on lacks it.
import { errors as officialErrors } from "@nats-io/nats-core";
import { isError } from "./status";

/** A callback threw or rejected, and its own code did not handle that. `cause` is what it threw. */
export class UnhandledCallbackError extends Error {
  constructor(where: string, cause: unknown) {
    super(`${where} threw ${describe(cause)}`, { cause });
    this.name = "UnhandledCallbackError";
  }
}

function describe(thrown: unknown): string {
  try {
    return typeof thrown === "string" ? JSON.stringify(thrown) : String(thrown);
  } catch {
    return "an unprintable value";
  }
}

/** An Error as it is, and any other value in an {@link UnhandledCallbackError}. */
export function ensureError(where: string, thrown: unknown): Error {
  return isError(thrown) ? thrown : new UnhandledCallbackError(where, thrown);
}

/** Prints the failure of a callback after which the client goes on. */
export function reportCallbackError(where: string, thrown: unknown): void {
  console.error(new UnhandledCallbackError(where, thrown));
}

/** The error classes of nats.js's core, by name. */
export const errors: typeof officialErrors & { UnhandledCallbackError: typeof UnhandledCallbackError } = {
  ...officialErrors,
  UnhandledCallbackError,
};
