// Checks of what users pass in. Each names the argument, and runs before anything is sent.
import { inspect } from "node:util";
import { InvalidArgumentError, InvalidSubjectError } from "@nats-io/nats-core";

/** The longest delay that Node's timers keep. */
export const MAX_TIMEOUT = 2 ** 31 - 1;

// Characters that would end a token of a protocol line, or a C string.
const NOT_IN_TOKEN = /[ \t\r\n\v\f\0]/;

export function invalid(name: string, expectation: string, value: unknown): InvalidArgumentError {
  return InvalidArgumentError.format(name, `${expectation}, not ${show(value)}`);
}

function show(value: unknown): string {
  try {
    const brief = { depth: 0, maxStringLength: 80, maxArrayLength: 5, breakLength: Infinity };
    return inspect(value, { ...brief, customInspect: false });
  } catch {
    return `this ${typeof value}`; // A getter that inspect() consults has thrown.
  }
}

export function isToken(value: unknown): value is string {
  return typeof value === "string" && value !== "" && !NOT_IN_TOKEN.test(value);
}

export function checkSubject(name: string, value: unknown): asserts value is string {
  if (isToken(value)) return;
  if (typeof value !== "string" && value !== undefined && value !== null) {
    throw invalid(name, "must be a string", value);
  }
  const error = new InvalidSubjectError(value ?? "");
  error.message += ` ('${name}' cannot be empty, or contain whitespace or NUL)`;
  throw error;
}

export function checkToken(name: string, value: unknown): asserts value is string {
  if (!isToken(value)) throw invalid(name, "must be a string without whitespace or NUL", value);
}

/** Milliseconds. */
export function checkDuration(name: string, value: unknown, min = 0, max = MAX_TIMEOUT): number {
  if (typeof value === "number" && value >= min && value <= max) return value;
  throw invalid(name, `must be a number of milliseconds from ${min} to ${max}`, value);
}

export function checkCount(name: string, value: unknown, min = 0, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return value;
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  throw invalid(name, `must be a whole number ${range}`, value);
}

export function checkFunction(name: string, value: unknown): void {
  if (typeof value !== "function") throw invalid(name, "must be a function", value);
}

/** An optional object of options, which may also be null. */
export function checkOptions<T extends object>(name: string, value: T | undefined | null): Partial<T> {
  if (value === undefined || value === null) return {};
  if (typeof value !== "object" || !isRecord(value)) throw invalid(name, "must be an object", value);
  return value;
}

/** A copy for the official code, which would let an option that is `undefined` replace its default. */
export function withoutUndefined<T extends object>(options: T): T {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as T;
}

function isRecord(value: object): boolean {
  try {
    return !Array.isArray(value);
  } catch {
    return false; // A revoked proxy.
  }
}

/**
 * An optional object of options, in which a misspelt name would silently weaken a guarantee.
 * @param parent The option that the object is the value of, if it is nested.
 */
export function checkKnownOptions<T extends object>(
  given: T | undefined | null,
  known: readonly (keyof T & string)[],
  parent?: string,
): Partial<T> {
  const options = checkOptions(parent ?? "options", given);
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || (known as readonly string[]).includes(name)) continue;
    const path = parent ? `${parent}.${name}` : name;
    throw InvalidArgumentError.format(path, `is not an option here: there are ${known.join(", ")}`);
  }
  return options;
}

/** A timeout option as nats.js reads it: absent or zero means the default. */
export function timeoutOr(fallback: number, value: unknown, name = "timeout"): number {
  return value === undefined || value === null || value === 0 ? fallback : checkDuration(name, value, 1);
}
