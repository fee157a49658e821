import { InvalidArgumentError, InvalidSubjectError } from "@nats-io/nats-core";
import { checkOptions, checkSubject, invalid, isToken } from "./arguments";

/** An optional object of options, in which a misspelt name would silently weaken a guarantee. */
export function checkKnownOptions<T extends object>(
  given: T | undefined,
  known: readonly (keyof T & string)[],
): Partial<T> {
  const options = checkOptions("options", given);
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || (known as readonly string[]).includes(name)) continue;
    throw InvalidArgumentError.format(name, `is not an option here: there are ${known.join(", ")}`);
  }
  return options;
}

export function checkFlag(name: string, value: unknown): boolean {
  if (value === undefined || typeof value === "boolean") return value === true;
  throw invalid(name, "must be true or false", value);
}

/** The name of a stream or a consumer, which becomes one token of a subject. */
export function checkName(name: string, value: unknown): asserts value is string {
  if (isToken(value) && !/[.*>/\\]/.test(value)) return;
  throw invalid(name, "must be a name without whitespace, '.', '*', '>', '/' or '\\'", value);
}

const NOT_LITERAL = /(^|\.)[*>]?(\.|$)/;
const NOT_FILTER = /(^|\.)(>?\.|$)/;

export function checkLiteralSubject(subject: unknown): asserts subject is string {
  checkSubject("subject", subject);
  if (NOT_LITERAL.test(subject)) throw badSubject(subject, "cannot have wildcards or empty tokens");
}

export function checkFilterSubject(subject: unknown): asserts subject is string {
  checkSubject("subject", subject);
  if (NOT_FILTER.test(subject)) throw badSubject(subject, "cannot have empty tokens, or any after '>'");
}

function badSubject(subject: string, rule: string): Error {
  const error = new InvalidSubjectError(subject);
  error.message += ` ('subject' ${rule})`;
  return error;
}
