const SLOTS = 1024;
const MAX_LENGTH = 128;
const recent = new Array<string>(SLOTS).fill("");

/**
 * Decodes UTF-8 that is likely to come again, such as the name of a header or a stream. Comparing a short name with
 * the last one of the same hash takes a fraction of the time of a call into Node's decoder.
 */
export function internName(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length === 0) return "";
  if (length > MAX_LENGTH) return bytes.toString(undefined, start, end);
  let hash = 0;
  for (let at = start; at < end; at++) hash = (hash * 31 + bytes[at]) & (SLOTS - 1);
  const known = recent[hash];
  if (known.length === length && matchesAscii(known, bytes, start)) return known;
  return (recent[hash] = bytes.toString(undefined, start, end));
}

function matchesAscii(text: string, bytes: Buffer, start: number): boolean {
  for (let index = 0; index < text.length; index++) {
    const byte = bytes[start + index];
    if (byte > 0x7f || byte !== text.charCodeAt(index)) return false;
  }
  return true;
}
