/** A payload as text. A byte order mark is dropped, as by the TextDecoder that nats.js uses. */
export function textOf(bytes: Buffer, start = 0, end = bytes.length): string {
  const text = bytes.toString(undefined, start, end);
  return text.charCodeAt(0) === 0xfeff ? text.slice(1) : text;
}
