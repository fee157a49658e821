import { expect, test } from "vitest";
import { parseAddresses } from "../../../lib/client/connection/addresses.js";

const both = (rest: string) => [
  () => parseAddresses(`nats://${rest}`),
  () => parseAddresses(`ws://${rest}`, {}),
];

test.each([
  ["me:p@ss@host:1", { user: "me", pass: "p@ss" }],
  ["me:a/b#c?d@host:1", { user: "me", pass: "a/b#c?d" }],
  ["me:a:b%2Cc 100%@host:1/", { user: "me", pass: "a:b,c 100%" }],
  ["me:@host:1", { user: "me", pass: "" }],
  ["töken@host:1", { auth_token: "töken" }],
])("%s has the same credentials under every scheme", (rest, credentials) => {
  const source = expect.stringMatching(/^\w+:\/\/host:1\/?$/);
  for (const parse of both(rest)) expect(parse()).toEqual([{ source, secure: false, credentials }]);
});

test.each(["host:0", "host:65536", "host:port", "ho st", "[nope]:1", "", "me:se,cret@host:1"])(
  "%j is refused in the same words under every scheme",
  (rest) => {
    for (const parse of both(rest)) {
      expect(parse).toThrow("'servers' must have addresses such as host, host:port");
      expect(parse).not.toThrow("cret");
    }
  },
);

test("the path and query of a WebSocket address may hold an @ and a comma", () => {
  expect(parseAddresses("wss://me:pw@host/a@b?c=d@e,f, ::1", {})).toEqual([
    { source: "wss://host:443/a@b?c=d@e,f", secure: true, credentials: { user: "me", pass: "pw" } },
    { source: "wss://[::1]:443/", secure: true },
  ]);
});
