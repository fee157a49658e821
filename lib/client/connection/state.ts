/**
 * The life of a connection. The state only moves down this list, and may skip entries. The socket is tracked by the
 * transport: it can be lost in any state, and regained in any before `Closing`.
 */
export const enum State {
  Open,
  /** A drain waits for workers and for consumers that ack. Their handlers may use the whole connection. */
  FinishingWork,
  /** A drain waits for the other readers, which may still make requests. New subscriptions are refused. */
  FinishingReads,
  /** A drain waits for subscriptions and replies. Requests are refused too. */
  Draining,
  /** A drain waits for what is queued to be confirmed. Publishes are refused too. */
  Flushing,
  /** To the user it is closed. Listeners may still send their last acks. */
  Closing,
  /** The addon has been told to close, and nothing more is written. */
  Disconnecting,
  /** The last status has been emitted. */
  Closed,
}
