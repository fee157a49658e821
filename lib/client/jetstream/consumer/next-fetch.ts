import type { Delivery } from "../acks/message";
import type { Puller } from "./puller";
import type { Session } from "./session";

/**
 * The fetch behind `next()`. After its message it stays open until the caller's microtasks have run, so that a loop of
 * calls shares one subscription.
 */
export class NextFetch {
  private readonly messages: AsyncIterator<Delivery, undefined>;
  private readonly puller: Puller;
  private idle = false;

  constructor(
    session: Session<Puller>,
    private readonly options: object,
  ) {
    this.messages = session.iterator();
    this.puller = session.source;
  }

  /** Takes this fetch for another call, if it is free and was made with the same options. */
  claim(options: object): boolean {
    if (!this.idle || !isSame(options, this.options) || !this.puller.canRepeat) return false;
    this.idle = false;
    return true;
  }

  async take(repeat: boolean): Promise<Delivery | null> {
    if (repeat) this.puller.repeat();
    const { value } = await this.messages.next();
    this.idle = this.puller.canRepeat;
    if (this.idle) process.nextTick(this.endIfIdle);
    else await this.messages.return?.();
    return value ?? null;
  }

  private readonly endIfIdle = (): void => {
    if (this.idle) void this.messages.return?.();
  };
}

function isSame(a: object, b: object): boolean {
  const entries = Object.entries(a);
  return (
    entries.length === Object.keys(b).length && entries.every(([key, value]) => Reflect.get(b, key) === value)
  );
}
