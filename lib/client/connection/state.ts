/**
 * The life of a connection. It only moves down this list, and may skip entries. Whether there is a socket at the
 * moment is the transport's business: one can be lost in any state, and regained in any before `Closing`.
 */
export const enum State {
  Open,
  /** A drain waits for consumers, which may still make requests. New subscriptions are refused. */
  FinishingWork,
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
