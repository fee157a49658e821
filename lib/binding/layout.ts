// The memory that JS and the addon share. This file is the one definition: `npm run generate` derives
// native/layout.h from it, and the C++ structs are checked against that when they compile.
//
// Commands and records start on 8-byte boundaries. A `Word` indexes 32-bit integers from the start of one,
// and a `Float` indexes 64-bit floats.

export const enum Size {
  /** Bytes of control words ahead of the ring. */
  Control = 192,
  Ring = 65536,
  Command = 64,
  Record = 96,
  /** The most bytes of records in one batch, unless a single record is larger. */
  // eslint-disable-next-line @typescript-eslint/no-duplicate-enum-values -- sizes may be equal
  Batch = 65536,
  /** Slots in the table of recent subjects. */
  Subjects = 512,
}

/** Control words, a cache line apart where the two threads write them. */
export const enum Control {
  /** Where JS writes next. */
  Head = 0,
  /** Where the addon reads next. */
  Tail = 16,
  /** Bytes of commands that are done with, modulo 2^32. */
  Retired = 17,
  Sleep = 32,
}

/** Whether a new command needs the doorbell. */
export const enum Sleep {
  Awake = 0,
  /** Looks at the ring again within moments. */
  Dozing = 1,
  Asleep = 2,
  /** Looks again within 4 ms, since JS is in a long run of handlers. It rings at the end of that. */
  Corked = 3,
}

/** The flags with which the addon answers bytes from a stream that JS owns. */
export const enum Fed {
  /** They have become records, for which JS will not be woken. */
  Delivers = 1,
  /** Much waits to be parsed. JS is woken when there is room. */
  Full = 2,
  /** More waited already than a server holds for a slow consumer. */
  Overrun = 4,
}

/** A command is its header, then: subject, NUL, reply, NUL, headers, body. */
export const enum CommandWord {
  /** Zero marks the end of the ring: the next command is at its start. */
  Size = 0,
  Op = 1,
  /** The most messages, or milliseconds, for which the command holds. */
  Limit = 8,
  /** The keep-alive that it ends. */
  Lease = 9,
  /** The number by which its answer is found, or the messages that a pull expects. */
  Call = 10,
  /** The consumer of a cumulative ack. */
  Consumer = 11,
  SubjectLength = 12,
  ReplyLength = 13,
  HeaderLength = 14,
  BodyLength = 15,
}

export const enum CommandFloat {
  /** The subscription, request or stale-ack guard to which the command belongs. */
  Id = 1,
  /** A timeout, delay or interval, in milliseconds. */
  Duration = 2,
  /** A stream sequence. */
  Sequence = 3,
}

/** From `Ack` on, `subject` is the ack subject and `id` names the stream's stale-ack guard. */
export const enum Op {
  /** Kept across a disconnect. A request has an `id`, and its timeout as `duration`. */
  Publish = 1,
  /** A publish of the client's own, which means nothing to a later connection. */
  PublishUnbuffered = 2,
  /** The same for a user's message, which a close must see sent. */
  PublishAtMostOnce = 3,
  /**
   * An unbuffered pull request, after which at most `call` messages are due on subscription `id`. If that was made
   * without keep-alive, its later messages get the keep-alive of this command, given as in `Subscribe`.
   */
  Pull = 4,
  /** `reply` is the queue group. A keep-alive has `duration`, `limit` and `consumer` as in `ExtendKeepAlive`, and its guard as `sequence`. */
  Subscribe = 5,
  /** After `limit` messages, or at once if that is zero. */
  Unsubscribe = 6,
  Ping = 7,
  /** `subject` is the stream and `reply` the API prefix. Reads `sequence`, or else the last on subject `body`. */
  GetMessage = 8,
  /** Sends nothing. */
  EndKeepAlive = 9,
  /** Gives the keep-alives of owner `consumer` the interval `duration`, and another `limit`. Sends nothing. */
  ExtendKeepAlive = 10,
  /** Renews the keep-alives of guard `id` again, but ends those stored before `subject`, in ns. Sends nothing. */
  ReviewKeepAlive = 11,
  /** Keeps request `id` from being sent, if it still waits for a connection. */
  WithdrawRequest = 12,
  /** An empty request, for which JS blocks. */
  RequestSync = 13,
  Ack = 14,
  /** Of a run of these for one `consumer`, only that with the highest `sequence` is sent. */
  AckCumulative = 15,
  Nak = 16,
  Working = 17,
  Term = 18,
  /** A final ack that cnats has no function for: sends `body`, with `reply` if there is one. */
  AckText = 19,
  AckSync = 20,
}

/** A record is its header, then: reply, two NULs, subject, headers, data, domain, stream, consumer. */
export const enum RecordWord {
  Size = 0,
  Kind = 1,
  ReplyLength = 4,
  SubjectLength = 5,
  HeaderLength = 6,
  DataLength = 7,
  TimeLow = 18,
  TimeHigh = 19,
  Lease = 20,
  DomainLength = 21,
  StreamLength = 22,
  ConsumerLength = 23,
}

export const enum RecordFloat {
  Id = 1,
  /** Equal keys mean equal subjects. The key modulo `Size.Subjects` is its slot. */
  SubjectKey = 4,
  StreamSequence = 5,
  DeliverySequence = 6,
  DeliveryCount = 7,
  Pending = 8,
}

/** An event has no metadata, and keeps three numbers in its place. */
export const enum EventFloat {
  First = 5,
  Second = 6,
  Third = 7,
}

/** The text of an event is in its subject. */
export const enum Kind {
  /** `id`: sid. */
  Message = 1,
  /** A message with JetStream metadata. */
  Delivery = 2,
  /** The first INFO. The handshake waits for `secure()`. */
  Greeting = 3,
  /** `data`: the peer's certificate. `first`: OpenSSL's verdict. The handshake waits for `introduce()`. */
  Challenge = 4,
  Up = 5,
  /** Ends every dial, up or not. `first`: natsStatus. `third`: sent but not confirmed. */
  Down = 6,
  Info = 7,
  ServerError = 8,
  /** `id`: the ping's call. */
  Pong = 9,
  /** `first`: pings not yet answered. */
  Ping = 10,
  Stale = 11,
  /** `id`: a subscription that has ended, since the server refuses its line. `first`: that line's length. */
  TooLong = 12,
  /** `data`: an ack command that found no connection. */
  Returned = 13,
  /** A command that cnats refused. `first`: natsStatus. */
  Refused = 14,
  /** `id`: call. `first`: natsStatus. `second`: jsErrCode. `third`: sequence. */
  Stored = 15,
  /** `id`: sid. `first`: stream sequence. The text is the ack subject. */
  LeaseExpired = 16,
  Marker = 17,
  /** The last record. `first`, `second`: acks and publishes not sent. `third`: sent but not confirmed. */
  Closed = 18,
}
