const SLOTS = 1024;
const MAX_LENGTH = 128;
const recent = new Array<string>(SLOTS).fill("");

/**
 * Decodes UTF-8 that is likely to come again, such as the name of a header or a stream. Comparing a short name with
 * the last one in its slot takes a fraction of the time of a call into Node's decoder.
 */
export function internName(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length === 0) return "";
  if (length > MAX_LENGTH) return bytes.toString(undefined, start, end);
  // Three bytes tell most names apart, and two names that share a slot are merely decoded again.
  const sample = (bytes[start] * 31 + bytes[start + (length >> 1)]) * 31 + bytes[end - 1];
  const slot = (sample * 31 + length) & (SLOTS - 1);
  const known = recent[slot];
  if (known.length === length && matches(known, bytes, start)) return known;
  const name = bytes.toString(undefined, start, end);
  // Only names with a character for each byte are kept, so that `matches` can compare the two.
  if (name.length === length) recent[slot] = name;
  return name;
}

function matches(name: string, bytes: Buffer, start: number): boolean {
  for (let index = 0; index < name.length; index++)
    if (bytes[start + index] !== name.charCodeAt(index)) return false;
  return true;
}
