import fc from "fast-check";
import { expect, it } from "vitest";
import { InvalidArgumentError, MsgHdrsImpl } from "nats-native";
import { decodeHeaders, encodeHeaders } from "../../../lib/client/connection/headers.js";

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
  const plain = fc.tuple(
    fc.constantFrom("a", "A", "b-c"),
    fc.constant(":"),
    text("x", " ", ":", "é", "\t", "\u00a0", "€", "y".repeat(63)),
  );
  const odd = fc.tuple(
    text("a", " ", "é", ":"),
    fc.constantFrom(":", ""),
    text("x", "y".repeat(64), "\r", "\n", "\u2028"),
  );
  const lines = fc.array(fc.oneof({ arbitrary: plain, weight: 9 }, odd), { maxLength: 5 });
  const statuses = ["404 No Messages", "503", "408  408 é ", "040 x", "4040", " 100 x", ""];
  const first = fc.oneof(
    fc.constant("NATS/1.0"),
    fc.constantFrom(...statuses.map((rest) => `NATS/1.0 ${rest}`), "junk"),
  );
  const ending = fc.constantFrom(
    "\r\n\r\n",
    "\r\n\r\n",
    "\r\n\r\n",
    "\r\n",
    "",
    "\r\n\r",
    "\r\na:",
    "\r\n\r\nz:1",
  );
  const damage = fc.option(fc.tuple(fc.nat(), fc.constantFrom(0, 0x7f, 0x80, 0xc3, 0xe2, 0xff)), { freq: 2 });
  fc.assert(
    fc.property(first, lines, ending, damage, (status, fields, end, byte) => {
      const block = Buffer.from([status, ...fields.map((parts) => parts.join(""))].join("\r\n") + end);
      if (byte) block[byte[0] % block.length] = byte[1];
      const expected = outcome(() => MsgHdrsImpl.decode(block));
      expect(outcome(() => decodeHeaders(block))).toEqual(expected);
      const record = Buffer.concat([Buffer.from("subject"), block, Buffer.from("payload: 1\r\n\r\n")]);
      expect(outcome(() => decodeHeaders(record, 7, 7 + block.length))).toEqual(expected);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

it("encodes headers as nats.js does, and refuses a bad name or value every time", () => {
  const headers = new MsgHdrsImpl(404, "No Messages");
  for (let index = 0; index < 600; index++) headers.append(`Name-${index % 300}`, `é ${index}`);
  for (let round = 0; round < 2; round++) {
    expect(encodeHeaders(headers)).toBe(headers.toString());
    for (const record of [{ "a: b": ["c"] }, { "Name-299": ["a\rb"] }, { "Name-299": ["a\nb: c"] }])
      expect(() => encodeHeaders(MsgHdrsImpl.fromRecord(record))).toThrow(InvalidArgumentError);
  }
});
