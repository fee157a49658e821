import type { JsMsg as OfficialJsMsg } from "@nats-io/jetstream";
import type { ReviverFn } from "@nats-io/nats-core";

/**
 * The JetStream message of nats.js. Its data and metadata stay valid for as long as it is held. The first final
 * ack (`ack`, `ackAck`, `ackSync`, `nak`, `term` or `next`) wins, and later ones send nothing.
 */
export interface JsMsg extends OfficialJsMsg {
  /**
   * Shares its `buffer` with the messages that arrived around it, 64 KiB at most. Copy what you keep for long, and
   * neither overwrite nor detach that buffer.
   */
  data: Buffer;
  /** Parses the payload as JSON. */
  json<T>(reviver?: ReviverFn): T;
  /** The subject to which its acks go. */
  readonly reply: string;
  /**
   * `ackAck()` that blocks the thread until the server confirms, after every command issued before it.
   *
   * @returns false if the message was settled already.
   * @throws TimeoutError; RequestError, at once if disconnected (the ack is still sent after the reconnect);
   * ClosedConnectionError.
   */
  ackSync(options?: { timeout?: number }): boolean;
}

/** The kind of a message's final ack. */
export type Settlement = "ack" | "nak" | "term";

/** A century, whose nanoseconds still fit the server's 64 bits. */
export const MAX_NAK_DELAY = 100 * 365 * 24 * 3600 * 1000;
