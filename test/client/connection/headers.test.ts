import fc from "fast-check";
import { expect, it } from "vitest";
import { MsgHdrsImpl } from "nats-native";
import { decodeHeaders } from "../../../lib/client/connection/headers.js";

function outcome(decode) {
  try {
    const headers = decode();
    return [headers.code, headers.description, [...headers]];
  } catch (error) {
    return error.name;
  }
}

it("decodes any header block as nats.js does", () => {
  const text = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 4 });
  const plain = fc.tuple(fc.constantFrom("a", "A", "b-c"), fc.constant(":"), text("x", " ", ":", "é", "\t"));
  const odd = fc.tuple(text("a", " ", "é", ":"), fc.constantFrom(":", ""), text("x", "\r", "\n", "\u2028"));
  const lines = fc.array(fc.oneof({ arbitrary: plain, weight: 9 }, odd), { maxLength: 5 });
  const first = fc.constantFrom("NATS/1.0", "NATS/1.0", "NATS/1.0", "NATS/1.0 404 No Messages", "junk");
  fc.assert(
    fc.property(first, lines, (status, fields) => {
      const block = Buffer.from([status, ...fields.map((parts) => parts.join("")), "", ""].join("\r\n"));
      expect(outcome(() => decodeHeaders(block))).toEqual(outcome(() => MsgHdrsImpl.decode(block)));
    }),
    { seed: 1, numRuns: 2000 },
  );
});
