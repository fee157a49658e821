import type { Msg, RequestManyOptions, RequestStrategy } from "@nats-io/nats-core";
import { checkCount, invalid, timeoutOr } from "../errors/arguments";
import { OfficialQueue } from "../compat/core";
import type { Inbox, Request } from "./replies";
import { nextSerial, type Withdraw } from "./request";

const STRATEGIES: readonly RequestStrategy[] = ["timer", "count", "stall", "sentinel"];

/** When a request has had all of its replies. */
export interface StopRule {
  strategy: RequestStrategy;
  maxWait: number;
  maxMessages: number;
  stall: number;
}

export function checkStopRule(options: Partial<RequestManyOptions>): StopRule {
  const strategy = options.strategy || "timer";
  if (!STRATEGIES.includes(strategy)) {
    throw invalid("strategy", `must be one of ${STRATEGIES.join(", ")}`, strategy);
  }
  const maxMessages = options.maxMessages ?? Infinity;
  return {
    strategy,
    maxWait: timeoutOr(1000, options.maxWait, "maxWait"),
    // -1 and 0 are nats.js's words for no maximum.
    maxMessages: maxMessages === Infinity ? Infinity : checkCount("maxMessages", maxMessages, -1),
    stall: timeoutOr(300, options.stall, "stall"),
  };
}

/** The replies to one `requestMany`. */
export class ManyReplies implements Request {
  readonly serial = nextSerial();
  readonly token = this.serial.toString(36);
  readonly replies = new OfficialQueue<Msg>(() => this.cancel());
  private received = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly route: Inbox,
    readonly requestSubject: string,
    private readonly stopRule: StopRule,
    private readonly withdraw: Withdraw,
  ) {}

  /** Returns the reply subject. */
  start(): string {
    this.timer = setTimeout(this.expire, this.stopRule.maxWait);
    return this.route.add(this);
  }

  onReply(message: Msg | Error): void {
    if (message instanceof Error) return this.cancel(message);
    const { strategy, maxMessages, stall } = this.stopRule;
    this.replies.push(message);
    this.received++;
    if (strategy === "stall") {
      clearTimeout(this.timer);
      this.timer = setTimeout(this.expire, stall);
    }
    if (strategy === "count" && this.received === maxMessages) this.cancel();
    if (strategy === "sentinel" && message.data.length === 0) this.cancel();
  }

  private readonly expire = (): void => {
    const { timer } = this;
    this.route.expedite(this);
    if (this.timer === timer) this.cancel();
  };

  /** The reader gets the replies so far, and then the end or the error. */
  cancel(error?: Error): void {
    clearTimeout(this.timer);
    this.route.cancel(this);
    if (this.received === 0) this.withdraw(this.serial);
    this.replies.end(error);
  }
}
