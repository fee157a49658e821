import type { MsgHdrs, ReviverFn } from "@nats-io/nats-core";
import type { Health } from "../health";

/** Options of `js.feed`. With neither `snapshot` nor `history`, it starts with the next message. */
export interface FeedOptions {
  /** Starts with the latest stored message of each subject. */
  snapshot?: boolean;
  /** Starts with up to this many stored messages of each subject, oldest first. It reads them all to find those. */
  history?: number;
  /** Adds the messages sent with qos `"direct"`, as updates. They have no order against stored ones. */
  direct?: boolean;
  /** An update or recovered message that still waits for the reader is replaced by the next of its subject. */
  conflate?: boolean;
  /**
   * Called when the reader has reached a `data-resync`, just before the new snapshot's first message, or in its
   * place if it is empty. `ready()` then waits for that snapshot. The call is not awaited, and a throw ends the feed.
   */
  onReset?: () => void;
}

/**
 * `snapshot` and `historical` messages were stored before the feed began, `recovered` ones during an outage, and
 * an `update` is live.
 */
export type FeedMessageType = "snapshot" | "historical" | "update" | "recovered";

/** A message of a feed. It needs no ack. */
export interface FeedMessage {
  readonly type: FeedMessageType;
  readonly subject: string;
  /** May share its memory with other messages, 64 KiB at most. Copy what you keep for long. */
  readonly data: Buffer;
  readonly headers: MsgHdrs | undefined;
  /**
   * True for a delete marker, which has no payload: the subject's value has expired or was deleted. A snapshot leaves
   * such subjects out.
   */
  readonly removed: boolean;
  /** The stream sequence. A direct message has none. */
  readonly seq: number | undefined;
  /** When the message was stored. A direct message has no time. */
  readonly time: Date | undefined;
  /** The payload as UTF-8. */
  string(): string;
  /** The payload, parsed. */
  json<T>(reviver?: ReviverFn): T;
}

/**
 * `server-down`: the feed has lost its connection, its stream or its consumer. `server-up`: it has them again, and
 * one of the other two follows. `data-sync`: nothing stored meanwhile was removed, and it comes as `recovered`.
 * `data-resync`: something was, so a snapshot comes instead. It also comes alone, when the stream has removed
 * messages that a connected feed had yet to read.
 */
export interface FeedStatus {
  type: "server-down" | "server-up" | "data-sync" | "data-resync";
}

/** The messages of a subject, for one `for await` loop. Leaving the loop closes the feed. */
export interface Feed extends AsyncIterable<FeedMessage>, AsyncDisposable {
  /**
   * Resolves once the loop has taken the initial messages, or at once if there are none. From a call of `onReset`
   * on, it waits for the end of the new snapshot.
   *
   * @throws whatever ended the feed before that, or InvalidOperationError if it was closed.
   */
  ready(): Promise<void>;
  /** Outages and recoveries from now on, as they happen: the loop may still be at earlier messages. */
  status(): AsyncIterable<FeedStatus>;
  /** `ready` while `ready()` is resolved, except during an outage. `inFlight` counts what waits for the loop. */
  health(): Health;
  /** Ends the loop, drops what it has not taken and deletes the feed's consumer. Never rejects. */
  close(): Promise<void>;
  /** Resolves when the feed has ended, with the error that its loop throws, if any. */
  closed(): Promise<void | Error>;
}
