// The memory that JS and the addon share. This file is the one definition: `npm run generate` derives
// native/layout.h from it, and the C++ structs are checked against that when they compile.
//
// Commands and records start on 8-byte boundaries. A `Word` indexes 32-bit integers from the start of one,
// and a `Float` indexes 64-bit floats.

export const enum Size {
  /** Bytes of control words ahead of the ring. */
  Control = 192,
  Ring = 262144,
  Command = 48,
  Record = 96,
  /** The most bytes of records in one batch, unless a single record is larger. */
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
}

/** A command is its header, then: subject, NUL, reply, NUL, headers, body. */
export const enum CommandWord {
  /** Zero marks the end of the ring: the next command is at its start. */
  Size = 0,
  Op = 1,
  Lease = 6,
  Extra = 7,
  SubjectLength = 8,
  ReplyLength = 9,
  HeaderLength = 10,
  BodyLength = 11,
}

export const enum CommandFloat {
  Id = 1,
  Value = 2,
}

/** From `Ack` on, `subject` is the ack subject, `id` names the stream's gate and `lease` the keep-alive. */
export const enum Op {
  /** For a request, `id`: its number, and `value`: its timeout. */
  Publish = 1,
  /**
   * A publish that means nothing to a later connection. For a pull, `id`: sid, and `value`: messages due.
   * `extra`: non-zero if it is a message of the user, which a close must see sent.
   */
  PublishUnbuffered = 2,
  /** `id`: sid. `reply`: queue. `value` and `extra`: keep-alive interval and limit, or zero. */
  Subscribe = 3,
  /** `id`: sid. `value`: after this many messages, or zero. */
  Unsubscribe = 4,
  Ping = 5,
  /** `subject`: stream. `reply`: API prefix. `value`: sequence, or `body`: subject. `extra`: timeout. */
  GetMessage = 6,
  /** Ends a keep-alive, or withdraws request `id` if it still waits for a connection. Sends nothing. */
  Release = 7,
  /** An empty request for which JS blocks. `extra`: call number. `value`: timeout. */
  AskSync = 8,
  /** `extra`: non-zero names a consumer whose acks are cumulative. `value`: stream sequence. */
  Ack = 9,
  /** `value`: delay. */
  Nak = 10,
  Working = 11,
  Term = 12,
  /** A final ack that cnats has no function for: sends `body`, with `reply` if there is one. */
  AckText = 13,
  /** `extra`: call number. `value`: timeout. */
  AckSync = 14,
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
  /** Ends every dial, up or not. `first`: natsStatus. `second`: errno. `third`: sent but not confirmed. */
  Down = 6,
  Info = 7,
  ServerError = 8,
  /** `id`: that of the ping. */
  Pong = 9,
  /** `first`: pings not yet answered. */
  Ping = 10,
  Stale = 11,
  /** `id`: sid. `first`: messages dropped. */
  Dropped = 12,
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
