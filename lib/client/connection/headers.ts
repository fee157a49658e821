import { InvalidArgumentError, type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";
import { invalid } from "../../util/arguments";

const EXPECTED_STREAM = "Nats-Expected-Stream";
const NAME = /^[!-9;-~]+$/;
const PLAIN_BLOCK = /^NATS\/1\.0\r\n(?:[!-9;-~]+:[^\r\n]*\r\n){0,256}\r\n$/;
const LINE_BREAK = /[\r\n]/;

/** The header block to send, or nothing. Checks it all, since headers can be built without any checks. */
export function encodeHeaders(headers: MsgHdrs): string {
  if (typeof headers !== "object" || typeof headers[Symbol.iterator] !== "function") {
    throw invalid("headers", "must come from headers()", headers);
  }
  let lines = "";
  for (const entry of headers) {
    const [name, values] = Array.isArray(entry) ? entry : [entry];
    if (typeof name !== "string" || !NAME.test(name)) {
      throw invalid("headers", "must have names of visible ASCII without a colon", name);
    }
    if (!Array.isArray(values)) throw invalid("headers", "must come from headers()", headers);
    for (const value of values) lines += `${name}: ${oneLine(value)}\r\n`;
  }
  const status = headers.code > 0 ? oneLine(` ${headers.code} ${headers.description}`) : "";
  return lines === "" && status === "" ? "" : `NATS/1.0${status}\r\n${lines}\r\n`;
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
  const text = String(value);
  if (LINE_BREAK.test(text)) throw InvalidArgumentError.format("headers", "values cannot contain \\r or \\n");
  return text;
}

/** Throws an InvalidArgumentError for a block that has an illegal name, as nats.js does. */
export function decodeHeaders(bytes: Buffer | undefined): MsgHdrs | undefined {
  if (!bytes) return undefined;
  const headers = decodePlain(bytes) ?? MsgHdrsImpl.decode(bytes);
  // No stream has a dot in its name, so a message that was forwarded with such an expectation would be lost.
  if (!headers.headers.get(EXPECTED_STREAM)?.[0].includes(".")) return headers;
  headers.delete(EXPECTED_STREAM);
  return headers.size() > 0 || headers.code > 0 ? headers : undefined;
}

/** A block with no status and nothing odd in it. The official decoder takes several times as long for those. */
function decodePlain(bytes: Buffer): MsgHdrsImpl | undefined {
  const text = bytes.toString();
  if (!PLAIN_BLOCK.test(text)) return undefined;
  const headers = new MsgHdrsImpl();
  for (let start = text.indexOf("\n") + 1; start < text.length - 2;) {
    const colon = text.indexOf(":", start);
    const end = text.indexOf("\n", colon);
    const name = text.slice(start, colon);
    const value = text.slice(colon + 1, end).trim();
    const earlier = headers.headers.get(name);
    if (earlier) earlier.push(value);
    else headers.headers.set(name, [value]);
    start = end + 1;
  }
  return headers;
}

/** A copy that can be changed without touching the caller's. */
export function copyHeaders(headers: MsgHdrs | undefined): MsgHdrs {
  const block = headers ? encodeHeaders(headers) : "";
  return block === "" ? new MsgHdrsImpl() : MsgHdrsImpl.decode(Buffer.from(block));
}
