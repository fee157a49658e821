import type { Delivery } from "../acks/message";

const PIN_LINE = /Nats-Pin-Id: ([^\r\n]+)\r\n\r\n$/;
const EMPTY_BLOCK = "NATS/1.0\r\n\r\n";

/**
 * The id that a `pinned_client` consumer has added to a message, and the bytes that this took, which the server does
 * not count against a pull's `max_bytes`. It is the last header: the message may have been stored with others' ids.
 */
export function pinOf({ batch, at }: Delivery): { id: string; bytes: number } | undefined {
  const block = batch.headers(at)?.toString("latin1") ?? "";
  const found = PIN_LINE.exec(block);
  if (!found) return undefined;
  const line = found[0].length - 2;
  return { id: found[1], bytes: block.length - line === EMPTY_BLOCK.length ? block.length : line };
}
