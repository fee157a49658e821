import type { DeadLetterReason } from "./dead-letter-headers";

/** A consumer or stream on the server does not suit the options. The message says what to change. */
export class ConsumerConfigError extends Error {
  constructor(
    /** The setting or option at fault. */
    readonly setting:
      | "ack_policy"
      | "ack_wait"
      | "backoff"
      | "max_deliver"
      | "deliver_policy"
      | "filter_subject"
      | "deadLetter"
      | "group",
    message: string,
  ) {
    super(`'${setting}' ${message}`);
    this.name = "ConsumerConfigError";
  }
}

/** A dead letter was not stored, so its message was not terminated. `cause` says why. */
export class DeadLetterError extends Error {
  constructor(
    /** The message's stream sequence. */
    readonly seq: number,
    /** The dead-letter subject. */
    readonly subject: string,
    /** If so, the message is left in its stream and comes again in a minute. Otherwise the publish is retried. */
    readonly tooLarge: boolean,
    cause: Error,
  ) {
    super(
      `message ${seq} was not stored on ${subject} (${cause.message}): ` +
        (tooLarge ? "it stays in its stream; raise 'max_payload' or 'max_msg_size'" : "trying again"),
      { cause },
    );
    this.name = "DeadLetterError";
  }
}

/** A message was given up, and will not be delivered again. `cause` is its last failure. */
export class MessageTerminatedError extends Error {
  constructor(
    /** The message's stream sequence. */
    readonly seq: number,
    readonly reason: DeadLetterReason,
    /** The subject that has a copy, if any has. */
    readonly deadLetter: string | undefined,
    cause: unknown,
  ) {
    super(
      `message ${seq} was terminated (${reason}) ` +
        (deadLetter ? `with a copy on ${deadLetter}` : "without a copy: there is no 'deadLetter' subject"),
      { cause },
    );
    this.name = "MessageTerminatedError";
  }
}

/** A message has used up its consumer's `max_deliver`. It stays in its stream. `cause` is its last failure. */
export class MessageExhaustedError extends Error {
  constructor(
    /** The message's stream sequence. */
    readonly seq: number,
    cause: unknown,
  ) {
    super(
      `message ${seq} has used up the consumer's 'max_deliver': it stays in its stream, and will not come again. ` +
        "Give a 'deadLetter' subject to collect such messages",
      { cause },
    );
    this.name = "MessageExhaustedError";
  }
}

/** Several messages keep failing and none succeeds, so they are given up one at a time. `cause` is the last failure. */
export class StalledError extends Error {
  constructor(cause: unknown) {
    super(
      "stalled: several messages keep failing and none succeeds, which may be an outage, so only one at a time spends attempts. " +
        "In an outage call retryLater(), which costs none. If the messages are at fault, call deadLetter() or give 'maxAttempts'",
      { cause },
    );
    this.name = "StalledError";
  }
}

/** A stream cannot give what was asked of it. The message says what to change. */
export class StreamConfigError extends Error {
  constructor(
    readonly stream: string,
    /** The stream's setting at fault. */
    readonly setting:
      | "storage"
      | "max_age"
      | "no_ack"
      | "retention"
      | "deny_delete"
      | "duplicate_window"
      | "subject_transform",
    message: string,
  ) {
    super(`stream ${stream} ${message}`);
    this.name = "StreamConfigError";
  }
}
