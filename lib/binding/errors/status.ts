import { inspect } from "node:util";
import { isNativeError } from "node:util/types";
import {
  AuthorizationError,
  ClosedConnectionError,
  ConnectionError,
  DrainingConnectionError,
  InvalidArgumentError,
  InvalidOperationError,
  InvalidSubjectError,
  NoRespondersError,
  PermissionViolationError,
  ProtocolError,
  RequestError,
  TimeoutError,
} from "@nats-io/nats-core";
import { NatsStatus } from "./codes";

/** What an error carries when it came from cnats, whatever its class. */
export interface NativeErrorDetails {
  natsStatus: NatsStatus;
  /** Present where JetStream gave one. `JsErrCode` names the known values. */
  jsErrCode?: number;
}

/** A failure for which nats.js has no class. */
export class NatsStatusError extends Error implements NativeErrorDetails {
  readonly natsStatus: NatsStatus;
  declare readonly jsErrCode?: number;

  constructor(natsStatus: NatsStatus, message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = "NatsStatusError";
    this.natsStatus = natsStatus;
  }
}

/** What a connection left behind when it closed. The server redelivers the messages of unsent acks. */
export class UnsentError extends NatsStatusError {
  constructor(
    /** Acks, naks and terms that never left. */
    readonly acks: number,
    /** Publishes that never left. */
    readonly publishes: number,
    /** Acks and publishes that were written, but that the server did not confirm: they may have arrived. */
    readonly unconfirmed: number,
  ) {
    super(
      NatsStatus.NATS_CONNECTION_CLOSED,
      `the connection closed with ${acks} acks and ${publishes} publishes not sent, ` +
        `and ${unconfirmed} sent but not confirmed by the server`,
    );
    this.name = "UnsentError";
  }
}

/** A message went unsettled for as long as keep-alive may hold it. The server will now deliver it again. */
export class KeepAliveExpiredError extends NatsStatusError {
  constructor(
    /** The message's stream sequence. */
    readonly seq: number,
    /** Its `reply`, which names its stream and consumer. */
    readonly reply: string,
  ) {
    super(NatsStatus.NATS_LIMIT_REACHED, `message ${seq} (${reply}) was not settled within 'keepAlive.max'`);
    this.name = "KeepAliveExpiredError";
  }
}

const NAMES = Object.values(NatsStatus);

export function statusName(status: number): NatsStatus {
  return NAMES[status] ?? NatsStatus.NATS_ERR;
}

export function withStatus<E extends Error>(
  error: E,
  natsStatus: NatsStatus,
  jsErrCode = 0,
): E & NativeErrorDetails {
  return Object.assign(error, jsErrCode === 0 ? { natsStatus } : { natsStatus, jsErrCode });
}

/** The error for a status of cnats: of nats.js's class for that failure, where it has one. */
export function errorFor(status: NatsStatus, text: string, subject = ""): Error & NativeErrorDetails {
  return withStatus(classify(status, text || status, subject), status);
}

function classify(status: NatsStatus, text: string, subject: string): Error {
  switch (status) {
    case "NATS_TIMEOUT":
      return new TimeoutError();
    case "NATS_NO_RESPONDERS": {
      const cause = new NoRespondersError(subject);
      return new RequestError(cause.message, { cause });
    }
    case "NATS_CONNECTION_DISCONNECTED":
      return new RequestError("connection disconnected");
    case "NATS_CONNECTION_CLOSED":
      return new ClosedConnectionError();
    case "NATS_DRAINING":
      return new DrainingConnectionError();
    case "NATS_CONNECTION_AUTH_FAILED":
      return new AuthorizationError(text);
    case "NATS_NOT_PERMITTED":
      return PermissionViolationError.parse(text) ?? new PermissionViolationError(text, "publish", subject);
    case "NATS_PROTOCOL_ERROR":
    case "NATS_LINE_TOO_LONG":
      return new ProtocolError(text);
    case "NATS_IO_ERROR":
    case "NATS_NO_SERVER":
    case "NATS_STALE_CONNECTION":
    case "NATS_SECURE_CONNECTION_WANTED":
    case "NATS_SECURE_CONNECTION_REQUIRED":
    case "NATS_SSL_ERROR":
    case "NATS_NOT_YET_CONNECTED":
      return new ConnectionError(text);
    case "NATS_INVALID_SUBJECT":
      return new InvalidSubjectError(subject);
    case "NATS_INVALID_ARG":
    case "NATS_INVALID_TIMEOUT":
    case "NATS_INVALID_QUEUE_NAME":
    case "NATS_ADDRESS_MISSING":
    case "NATS_MAX_PAYLOAD":
      return new InvalidArgumentError(text);
    case "NATS_ILLEGAL_STATE":
    case "NATS_INVALID_SUBSCRIPTION":
      return new InvalidOperationError(text);
    default:
      return new NatsStatusError(status, text);
  }
}

/** Also true of an Error from another realm, as under Jest. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || isNativeError(value);
}

/** Whatever was thrown, as an Error. */
export function asError(thrown: unknown): Error {
  if (isError(thrown)) return thrown;
  return new Error(typeof thrown === "string" ? thrown : inspect(thrown), { cause: thrown });
}
