import type { PubAck } from "@nats-io/jetstream";
import type { Msg, MsgHdrs, Payload } from "@nats-io/nats-core";
import type { ReplyListener } from "../../client/connection/core";
import type { FirstWrite, StreamFacts } from "./stream-facts";
import type { Address } from "./streams";

/** What an acknowledged send consists of. */
export interface SendRequest extends Address {
  readonly payload: Payload;
  readonly headers: MsgHdrs;
  readonly size: number;
  readonly persistent: boolean;
  readonly timeout: number;
  readonly signal: AbortSignal | undefined;
}

let sends = 0;

/** A send on its way. All of its writes have one reply subject, so a late answer to any of them counts. */
export class PendingSend implements ReplyListener {
  /** The dash keeps it apart from the tokens of requests. */
  readonly token = `-${(++sends).toString(36)}`;
  readonly requestSubject: string;
  /** `queued` waits for room, `due` to be written, `sent` for its answer, and `failed` for a retry. */
  stage: "queued" | "due" | "sent" | "failed" | "done" = "queued";
  inbox = "";
  /** Set if the send must know its stream before it goes on. Only a look-up from this `Streams.clock` on counts. */
  factsSince: number | undefined = undefined;
  facts: StreamFacts | undefined = undefined;
  /** An acceptance that counts once its stream is known to be file-backed. */
  ack: PubAck | undefined = undefined;
  /** How many of its writes no stream has refused, and the first of those. Any may have been stored. */
  unanswered = 0;
  firstWrite: FirstWrite | undefined = undefined;
  /** The number of its last write among all of its sender's, and of the connection that it went on. */
  write = 0;
  connection = 0;
  /** Whether a later send to its subject has been stored, or may have been. */
  overtaken: "stored" | "perhaps" | undefined = undefined;
  failures = 0;
  lastError: Error | undefined = undefined;
  timer: NodeJS.Timeout | undefined = undefined;
  next: PendingSend | undefined = undefined;

  constructor(
    readonly request: SendRequest,
    /** The `Streams.clock` at the call. */
    readonly serial: number,
    private readonly owner: { onReply(send: PendingSend, outcome: Msg | Error): void },
    readonly resolve: (ack: PubAck) => void,
    readonly reject: (error: Error) => void,
  ) {
    this.requestSubject = request.subject;
    if (request.persistent) this.factsSince = 0;
  }

  /** Once a stream has accepted the send, that stream is the one to look up. */
  get address(): Address {
    return this.ack ? { subject: this.requestSubject, stream: this.ack.stream } : this.request;
  }

  onReply(outcome: Msg | Error): void {
    this.owner.onReply(this, outcome);
  }
}
