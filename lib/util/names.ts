import { InvalidSubjectError } from "@nats-io/nats-core";
import { checkSubject, invalid, isToken } from "./arguments";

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
