import { readFileSync } from "node:fs";
import * as official from "@nats-io/transport-node";
import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { jetstreamManager, JsErrCode, NatsStatus, NatsStatusError } from "nats-native";
import { expect, test } from "vitest";
import { VERSION } from "../../../lib/util/version.js";
import { asError, errorFor, statusName, withStatus } from "../../../lib/binding/errors/status.js";
import { generatedFiles } from "../../../scripts/lib/generated.mjs";
import { failure } from "../../conformance/clients.js";
import { open } from "../../client/connection/setup.js";
import { startServer } from "../../support/index.js";

const OFFICIAL: Partial<Record<keyof typeof official.errors, NatsStatus[]>> = {
  AuthorizationError: ["NATS_CONNECTION_AUTH_FAILED"],
  ClosedConnectionError: ["NATS_CONNECTION_CLOSED"],
  ConnectionError: [
    "NATS_IO_ERROR",
    "NATS_NO_SERVER",
    "NATS_STALE_CONNECTION",
    "NATS_SSL_ERROR",
    "NATS_NOT_YET_CONNECTED",
    "NATS_SECURE_CONNECTION_WANTED",
    "NATS_SECURE_CONNECTION_REQUIRED",
  ],
  DrainingConnectionError: ["NATS_DRAINING"],
  InvalidArgumentError: [
    "NATS_INVALID_ARG",
    "NATS_INVALID_TIMEOUT",
    "NATS_INVALID_QUEUE_NAME",
    "NATS_ADDRESS_MISSING",
    "NATS_MAX_PAYLOAD",
  ],
  InvalidOperationError: ["NATS_ILLEGAL_STATE", "NATS_INVALID_SUBSCRIPTION"],
  InvalidSubjectError: ["NATS_INVALID_SUBJECT"],
  PermissionViolationError: ["NATS_NOT_PERMITTED"],
  ProtocolError: ["NATS_PROTOCOL_ERROR", "NATS_LINE_TOO_LONG"],
  RequestError: ["NATS_NO_RESPONDERS", "NATS_CONNECTION_DISCONNECTED"],
  TimeoutError: ["NATS_TIMEOUT"],
};

test.each(Object.values(NatsStatus))(
  "%s is an error of nats.js's class for it, or a NatsStatusError",
  (status) => {
    const name = Object.entries(OFFICIAL).find(([, statuses]) => statuses.includes(status))?.[0];
    for (const text of ["what cnats said", ""]) {
      const error = errorFor(status, text, "subject");
      expect(error.constructor).toBe(name ? (official as any)[name] : NatsStatusError);
      expect(error.natsStatus).toBe(status);
      expect(error.message).not.toBe("");
      expect(error).not.toHaveProperty("jsErrCode");
    }
  },
);

test("a status is named by its number, and an unknown one is NATS_ERR", () => {
  expect([0, 26, 999, -1].map(statusName)).toEqual(["NATS_OK", "NATS_TIMEOUT", "NATS_ERR", "NATS_ERR"]);
});

test("every jsErrCode is carried as a number, and those that nats.js names are known", () => {
  const codes = Object.values(JsErrCode);
  expect(codes.map((code) => withStatus(new Error(), "NATS_ERR", code).jsErrCode)).toEqual(codes);
  expect(codes).toEqual(
    expect.arrayContaining([
      JetStreamApiCodes.ConsumerNotFound,
      JetStreamApiCodes.StreamNotFound,
      JetStreamApiCodes.NoMessageFound,
      JetStreamApiCodes.StreamWrongLastSequence,
    ]),
  );
});

test("JsErrCode names the codes that a server gives, and the server knows the client's version", async () => {
  const server = await startServer();
  const jsm = await jetstreamManager(await open({ servers: server.url }));
  const error = await failure(jsm.streams.info("MISSING"));
  expect(error).toBeInstanceOf(JetStreamApiError);
  expect(error).toMatchObject({ code: JsErrCode.JSStreamNotFoundErr });

  const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
  expect(VERSION).toBe(version);
  expect((await server.connz()).connections).toMatchObject([{ lang: "nats-native", version }]);
});

test("whatever is thrown becomes an Error", () => {
  const error = new RangeError();
  expect(asError(error)).toBe(error);
  expect(["text", 7, Symbol("s"), null].map((value) => asError(value).message)).toEqual([
    "text",
    "7",
    "Symbol(s)",
    "null",
  ]);
});

test("the generated files are up to date: run `npm run generate`", () => {
  for (const [file, content] of generatedFiles()) expect(readFileSync(file, "utf8")).toBe(content);
});
