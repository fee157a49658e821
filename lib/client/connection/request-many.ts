import { type Msg as OfficialMsg, TimeoutError } from "@nats-io/nats-core";
import { checkCount, checkDuration, invalid, timeoutOr } from "../../util/arguments";
import { ensureError } from "../../binding/errors/callback";
import { OfficialQueue } from "../compat/core";
import type { Inbox, Request } from "./replies";
import { nextSerial, type Withdraw } from "./request";
import type { Msg, RequestManyOptions, SentinelFn } from "./types";

/** When a request has had all of its replies. A duration of zero sets no limit. */
export interface StopRule {
  sentinels: SentinelFn[];
  maxWait: number;
  /** For the first reply. */
  timeout: number;
  /** For each later reply. */
  stall: number;
  /** Whether `maxWait` holds only until the first reply. */
  openEnded: boolean;
}

export function checkStopRule(options: Partial<RequestManyOptions>): StopRule {
  const { strategy, timeout, stall } = options;
  const maxWait = options.maxWait === Infinity ? 0 : timeoutOr(1000, options.maxWait, "maxWait");
  if (timeout != null) checkDuration("timeout", timeout, 1, maxWait ? maxWait - 1 : undefined);
  return {
    sentinels: sentinelsOf(options),
    maxWait,
    timeout: timeout ?? 0,
    stall: timeoutOr(strategy === "stall" ? 300 : 0, stall, "stall"),
    // A default must not cut off replies that keep coming.
    openEnded: strategy === "stall" && !options.maxWait,
  };
}

function sentinelsOf({ strategy, maxMessages }: Partial<RequestManyOptions>): SentinelFn[] {
  // -1 and 0 are nats.js's words for no maximum.
  let left = maxMessages == null || maxMessages === Infinity ? 0 : checkCount("maxMessages", maxMessages, -1);
  if (!strategy || strategy === "timer" || strategy === "stall") return [];
  if (strategy === "count") return [() => --left !== 0];
  if (strategy === "sentinel") return [({ data }) => data.length > 0];
  const sentinels = [strategy].flat();
  if (sentinels.every((each) => typeof each === "function")) return sentinels;
  throw invalid("strategy", "must be timer, count, stall, sentinel, or one or more functions", strategy);
}

/** The replies to one `requestMany`. */
export class ManyReplies implements Request {
  readonly serial = nextSerial();
  readonly token = this.serial.toString(36);
  readonly replies = new OfficialQueue<Msg>(() => this.cancel());
  private received = 0;
  private maxTimer: NodeJS.Timeout | undefined;
  private replyTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly route: Inbox,
    readonly requestSubject: string,
    private readonly stopRule: StopRule,
    private readonly withdraw: Withdraw,
  ) {}

  /** Returns the reply subject. */
  start(): string {
    const { maxWait, timeout, openEnded } = this.stopRule;
    if (maxWait) this.maxTimer = setTimeout(openEnded ? this.expireUnlessAnswered : this.expire, maxWait);
    if (timeout) this.replyTimer = setTimeout(this.expireUnlessAnswered, timeout, new TimeoutError());
    return this.route.add(this);
  }

  onReply(message: OfficialMsg | Error): void {
    if (message instanceof Error) return this.cancel(message);
    const { sentinels, stall, openEnded } = this.stopRule;
    this.replies.push(message as Msg);
    this.received++;
    if (openEnded) clearTimeout(this.maxTimer);
    clearTimeout(this.replyTimer);
    if (stall) this.replyTimer = setTimeout(this.expireUnlessAnswered, stall);
    try {
      for (const sentinel of sentinels) {
        const verdict = sentinel(message as Msg);
        if (verdict === false || verdict instanceof Error) return this.cancel(verdict || undefined);
      }
    } catch (thrown) {
      this.cancel(ensureError("request many strategy", thrown));
    }
  }

  private readonly expire = (): void => {
    this.route.expedite(this);
    this.cancel();
  };

  /** A reply may have arrived in time, and wait behind a backlog. */
  private readonly expireUnlessAnswered = (error?: Error): void => {
    const { received } = this;
    this.route.expedite(this);
    if (this.received === received) this.cancel(error);
  };

  /** The reader gets the replies so far, and then the end or the error. */
  cancel(error?: Error): void {
    clearTimeout(this.maxTimer);
    clearTimeout(this.replyTimer);
    this.route.cancel(this);
    if (this.received === 0) this.withdraw(this.serial);
    this.replies.end(error);
  }
}
