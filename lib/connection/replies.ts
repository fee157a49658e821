// Where the replies to a request arrive: the connection's shared inbox, or a subscription of the request's own.
import { type Msg, NoRespondersError, RequestError } from "@nats-io/nats-core";
import type { MuxSubscription, Request } from "../compat/core";
import type { Protocol } from "./protocol";
import { NativeSubscription } from "./subscription";

/** Hands a request its replies, a refusal by the server or the connection's close, until it is cancelled. */
export interface Inbox {
  /** Returns the reply subject. */
  add(request: Request): string;
  cancel(request: Request): void;
  /** Hands over now the replies that have arrived, but wait behind a backlog. */
  expedite(request: Request): void;
}

export class SharedInbox implements Inbox {
  constructor(private readonly protocol: Protocol) {}

  add(request: Request): string {
    this.protocol.request(request);
    return this.mux.baseInbox + request.token;
  }

  cancel(request: Request): void {
    this.mux.cancel(request);
  }

  expedite(request: Request): void {
    this.protocol.wire.expedite(this.mux.baseInbox + request.token);
  }

  private get mux(): MuxSubscription {
    return this.protocol.muxSubscriptions;
  }
}

/** For one request with `noMux`. */
export class PrivateInbox implements Inbox {
  private subscription: NativeSubscription | undefined;

  constructor(
    private readonly protocol: Protocol,
    private readonly subject: string,
  ) {}

  add(request: Request): string {
    const callback = (error: Error | null, message: Msg): void => {
      const unheard = !error && message.data.length === 0 && message.headers?.code === 503;
      request.resolver(unheard ? new NoRespondersError(request.requestSubject) : error, message);
    };
    const subscription = (this.subscription = new NativeSubscription(this.protocol, this.subject, {
      callback,
    }));
    subscription.requestSubject = request.requestSubject;
    subscription.cleanupFn = () => {
      if (this.subscription) request.resolver(new RequestError("connection closed"), {} as Msg);
    };
    this.protocol.subscribe(subscription);
    return this.subject;
  }

  expedite(): void {
    this.protocol.wire.expedite(this.subject);
  }

  cancel(): void {
    const { subscription } = this;
    this.subscription = undefined;
    subscription?.unsubscribe();
  }
}
