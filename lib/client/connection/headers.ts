import { InvalidArgumentError, type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";
import { invalid } from "../../util/arguments";
import { internName } from "../../util/intern";

// Read once: the package exports it through a chain of getters.
const Headers = MsgHdrsImpl;

const EXPECTED_STREAM = "Nats-Expected-Stream";
const NAME = /^[!-9;-~]+$/;
const NO_STATUS = Buffer.from("NATS/1.0\r\n");
const STATUS = /^NATS\/1\.0 ([1-9]\d\d)((?: [ -~]*)?)\r\n/;
const LF = 0x0a;
const CR = 0x0d;
const SPACE = 0x20;
const COLON = 0x3a;
const DELETE = 0x7f;
/** Up to this length, a loop finds the end of a value sooner than a call into V8 does. */
const SHORT_VALUE = 64;

/** How a line starts, by the names that were sent of late. Each of these has passed the check. */
const lineStarts = new Map<unknown, string>();
const MAX_LINE_STARTS = 256;

/** The header block to send, or nothing. Checks every name and value, since headers can be built without any checks. */
export function encodeHeaders(headers: MsgHdrs): string {
  if (typeof headers !== "object" || typeof headers[Symbol.iterator] !== "function") {
    throw invalid("headers", "must come from headers()", headers);
  }
  let lines = "";
  for (const entry of headers) {
    const start = lineStart(Array.isArray(entry) ? entry[0] : entry);
    const values = Array.isArray(entry) && entry[1];
    if (!Array.isArray(values)) throw invalid("headers", "must come from headers()", headers);
    for (const value of values) lines = lines + start + oneLine(value);
  }
  const status = headers.code > 0 ? oneLine(` ${headers.code} ${headers.description}`) : "";
  return lines === "" && status === "" ? "" : `NATS/1.0${status}${lines}\r\n\r\n`;
}

function lineStart(name: unknown): string {
  let start = lineStarts.get(name);
  if (start !== undefined) return start;
  if (typeof name !== "string" || !NAME.test(name))
    throw invalid("headers", "must have names of visible ASCII without a colon", name);
  if (lineStarts.size === MAX_LINE_STARTS) lineStarts.clear();
  lineStarts.set(name, (start = ["\r\n", name, ": "].join("")));
  return start;
}

function oneLine(value: unknown): string {
  // The value may be a secret, so it is not shown.
  if (
    typeof value === "symbol" ||
    typeof value === "function" ||
    (typeof value === "object" && value !== null)
  ) {
    throw invalid("headers", "must have strings as values", typeof value);
  }
  const text = typeof value === "string" ? value : String(value);
  if (text.includes("\r") || text.includes("\n"))
    throw InvalidArgumentError.format("headers", "values cannot contain \\r or \\n");
  return text;
}

/** Throws an InvalidArgumentError for a block that has an illegal name, as nats.js does. */
export function decodeHeaders(bytes: Buffer | undefined, start?: number, end?: number): MsgHdrs | undefined {
  if (!bytes) return undefined;
  const headers = decodeBlock(bytes, start, end);
  // No stream has a dot in its name, so a message that was forwarded with such an expectation would be lost.
  if (!headers.headers.get(EXPECTED_STREAM)?.[0].includes(".")) return headers;
  headers.delete(EXPECTED_STREAM);
  return headers.size() > 0 || headers.code > 0 ? headers : undefined;
}

/**
 * Decodes all of it at once, into the very class of nats.js. An object that decoded one header at a time would need
 * accessors of its own to spread and compare like that class, and defining those takes nearly as long as this does.
 */
function decodeBlock(bytes: Buffer, start = 0, end = bytes.length): MsgHdrsImpl {
  return decodePlain(bytes, start, end) ?? MsgHdrsImpl.decode(bytes.subarray(start, end));
}

/** Decodes a block that has only well-formed lines, several times as fast as the official decoder. */
function decodePlain(bytes: Buffer, start: number, end: number): MsgHdrsImpl | undefined {
  const last = end - 2;
  if (last < start + NO_STATUS.length || bytes[last] !== CR || bytes[last + 1] !== LF) return undefined;
  // One call decodes all short ASCII values. The CR at `last` ends every scan below.
  const text = bytes.toString("latin1", start, end);
  const status = bytes[start + NO_STATUS.length - 2] === SPACE ? STATUS.exec(text) : null;
  if (!status && !hasNoStatus(bytes, start)) return undefined;
  const result = status ? new Headers(Number(status[1]), status[2].trim()) : new Headers();
  let at = start + (status ? status[0].length : NO_STATUS.length);
  while (at < last) {
    const line = at;
    let byte = bytes[at];
    while (byte > SPACE && byte < DELETE && byte !== COLON) byte = bytes[++at];
    if (at === line || byte !== COLON) return undefined;
    const name = internName(bytes, line, at);
    while (bytes[++at] === SPACE);
    const from = at;
    for (byte = bytes[at]; byte >= SPACE && byte < DELETE && at < from + SHORT_VALUE;) byte = bytes[++at];
    let value: string;
    if (byte === CR && bytes[at - 1] !== SPACE) {
      value = text.slice(from - start, at - start);
    } else {
      at = start + text.indexOf("\r", at - start);
      value = bytes.toString(undefined, from, at);
      if (value.includes("\n")) return undefined;
      value = value.trim();
    }
    if (at === last || bytes[at + 1] !== LF) return undefined;
    const earlier = result.headers.get(name);
    if (earlier) earlier.push(value);
    else result.headers.set(name, [value]);
    at += 2;
  }
  return result;
}

function hasNoStatus(bytes: Buffer, start: number): boolean {
  for (let index = 0; index < NO_STATUS.length; index++)
    if (bytes[start + index] !== NO_STATUS[index]) return false;
  return true;
}

/** A copy that can be changed without touching the caller's. */
export function copyHeaders(headers: MsgHdrs | undefined): MsgHdrs {
  const block = headers ? encodeHeaders(headers) : "";
  return block === "" ? new MsgHdrsImpl() : decodeBlock(Buffer.from(block));
}
