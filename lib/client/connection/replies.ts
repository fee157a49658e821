// Where the replies to a request arrive: the connection's shared inbox, or a subscription of the request's own.
import { type Msg, NoRespondersError, type PermissionViolationError, RequestError } from "@nats-io/nats-core";
import type { ReplyInbox as Inbox, ReplyListener as Request } from "./core";
import { NativeSubscription, type SubscriptionHost } from "./subscription";

export type { Inbox, Request };

/** One wildcard subscription for all requests. It is made for the first, and again after the server refused it. */
export class SharedInbox implements Inbox {
  subscription: NativeSubscription | undefined;
  prefix = "";
  /**
   * Each entry is emptied as it is deleted. V8 chains a Map's outgrown tables to their successors, so until the next
   * full collection they would keep answered requests alive, and with those their replies.
   */
  private readonly requests = new Map<string, { request: Request | undefined }>();

  constructor(private readonly host: SubscriptionHost) {}

  get size(): number {
    return this.requests.size;
  }

  add(request: Request): string {
    if (!this.subscription) this.subscribe();
    this.requests.set(request.token, { request });
    return this.prefix + request.token;
  }

  cancel(request: Pick<Request, "token">): void {
    const entry = this.requests.get(request.token);
    if (entry) entry.request = undefined;
    this.requests.delete(request.token);
  }

  expedite(request: Request): void {
    this.host.bridge.expedite(this.prefix + request.token);
  }

  find(replySubject: string): Request | undefined {
    return replySubject.startsWith(this.prefix)
      ? this.requests.get(replySubject.slice(this.prefix.length))?.request
      : undefined;
  }

  /** The server names only the subject, so the oldest request to it is taken to be the one refused. */
  onPermissionViolation(error: PermissionViolationError): void {
    if (error.operation !== "publish") return;
    const isRefused = ({ requestSubject }: Request): boolean =>
      requestSubject === error.subject || withoutDomain(requestSubject) === error.subject;
    this.waiting().find(isRefused)?.onReply(error);
  }

  private waiting(): Request[] {
    return [...this.requests.values()].flatMap(({ request }) => request ?? []);
  }

  private subscribe(): void {
    const callback = (error: Error | null, message: Msg): void => {
      const request = error ? undefined : this.find(message.subject);
      request?.onReply(outcomeOf(request, message));
    };
    this.prefix = `${this.host.newInbox()}.`;
    this.subscription = new NativeSubscription(this.host, `${this.prefix}*`, { callback });
    this.subscription.onInboxClosed = (error = new RequestError("connection closed")) => {
      this.subscription = undefined;
      for (const request of this.waiting()) request.onReply(error);
    };
  }
}

/** For one request with `noMux`. */
export class PrivateInbox implements Inbox {
  private subscription: NativeSubscription | undefined;

  constructor(
    private readonly host: SubscriptionHost,
    private readonly subject: string,
  ) {}

  add(request: Request): string {
    const callback = (error: Error | null, message: Msg): void =>
      request.onReply(error ?? outcomeOf(request, message));
    this.subscription = new NativeSubscription(this.host, this.subject, { callback });
    this.subscription.requestSubject = request.requestSubject;
    this.subscription.onInboxClosed = () => {
      if (this.subscription) request.onReply(new RequestError("connection closed"));
    };
    return this.subject;
  }

  expedite(): void {
    this.host.bridge.expedite(this.subject);
  }

  cancel(): void {
    const { subscription } = this;
    this.subscription = undefined;
    subscription?.unsubscribe();
  }
}

/** The server of a JetStream domain maps a subject to this form before it checks permissions. */
function withoutDomain(subject: string): string {
  return subject.replace(/^\$JS\.[^.]+\.API\.(\$KV\.)?/, (_, kv?: string) => kv ?? "$JS.API.");
}

function outcomeOf(request: Request, reply: Msg): Msg | Error {
  return reply.data.length === 0 && reply.headers?.code === 503
    ? new NoRespondersError(request.requestSubject)
    : reply;
}
