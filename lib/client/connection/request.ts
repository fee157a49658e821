import { type Msg, RequestError, TimeoutError } from "@nats-io/nats-core";
import type { Inbox, Request } from "./replies";

const TIMED_OUT = Symbol("timed out");

let requests = 0;

export function nextSerial(): number {
  return ++requests;
}

/** Keeps a request from being sent, if it still waits for a connection. */
export type Withdraw = (serial: number) => void;

/**
 * One awaited reply. The official class captures two stack traces for every request; this
 * one makes its error after the await, where V8 supplies the caller's stack at no cost.
 */
export class PendingReply implements Request {
  readonly token: string;
  readonly inbox: string;
  private answered = false;
  private readonly outcome: Promise<Msg | Error | typeof TIMED_OUT>;
  private settle!: (outcome: Msg | Error | typeof TIMED_OUT) => void;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly serial: number,
    private readonly route: Inbox,
    readonly requestSubject: string,
    timeout: number,
    private readonly withdraw?: Withdraw,
  ) {
    this.token = serial.toString(36);
    this.outcome = new Promise((resolve) => (this.settle = resolve));
    this.timer = setTimeout(PendingReply.expire, timeout, this);
    this.inbox = route.add(this);
  }

  /** Rejects with a TimeoutError or a RequestError. */
  async reply(): Promise<Msg> {
    const outcome = await this.outcome;
    if (outcome === TIMED_OUT) throw new TimeoutError();
    if (outcome instanceof Error) throw new RequestError(outcome.message, { cause: outcome });
    return outcome;
  }

  onReply(outcome: Msg | Error): void {
    this.answered = true;
    this.cancel();
    this.settle(outcome);
  }

  /** Forgets the request, without an outcome. */
  cancel(): void {
    clearTimeout(this.timer);
    this.route.cancel(this);
  }

  private static expire(this: void, request: PendingReply): void {
    request.route.expedite(request);
    if (request.answered) return;
    request.cancel();
    request.withdraw?.(request.serial);
    request.settle(TIMED_OUT);
  }
}
