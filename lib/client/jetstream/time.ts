// The server's timestamps, which have more digits than a Date.

const NANOS_PER_SECOND = 1_000_000_000n;

/** Nanoseconds since 1970, of an RFC 3339 time. */
export function nanosOf(timestamp: string): bigint {
  const fraction = /\.(\d+)/.exec(timestamp)?.[1] ?? "";
  const seconds = Date.parse(timestamp.replace(/\.\d+/, "")) / 1000;
  return BigInt(seconds) * NANOS_PER_SECOND + BigInt(fraction.padEnd(9, "0").slice(0, 9));
}

/** As the server writes it: UTC, without trailing zeros. */
export function timestampOf(nanos: bigint): string {
  const seconds = dateOf(nanos).toISOString().slice(0, 19);
  const fraction = (nanos % NANOS_PER_SECOND).toString().padStart(9, "0").replace(/0+$/, "");
  return `${seconds}${fraction && "."}${fraction}Z`;
}

export function dateOf(nanos: bigint): Date {
  return new Date(Number(nanos / 1_000_000n));
}
