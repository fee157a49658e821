import type { ConsumerAPI, ConsumerInfo } from "@nats-io/jetstream";
import { ClosedConnectionError, InvalidArgumentError, InvalidOperationError } from "@nats-io/nats-core";
import { checkOptions } from "../../../binding/errors/arguments";
import type { JetStreamContext } from "../api";
import { ConsumerHandle } from "./handle";
import { type SessionHooks, type SessionOptions, parseSessionOptions } from "./session-options";
import type { Delivery } from "../acks/message";
import { PullSession } from "./pull-session";
import { parsePullOptions, type PullRequestOptions, usesGroups } from "./pull-options";
import { limitsOf } from "./pull-limits";
import type { Reader, ReaderOptions, ReaderOwner } from "./reader";
import { PushSession } from "./push-session";

export type PullSessionOptions = SessionOptions & PullRequestOptions;

/** A pull consumer, ordered or not. */
export class PullHandle extends ConsumerHandle {
  /** An ordered consumer has one cursor, so it serves one consume, or fetches one after another. */
  private orderedUse: "consume" | "fetching" | "fetched" | undefined;

  isPullConsumer(): boolean {
    return true;
  }

  /** Starts to consume. */
  startConsume(options: PullSessionOptions | undefined, hooks: SessionHooks = {}): PullSession {
    if (this.orderedUse) {
      throw new InvalidOperationError(
        this.orderedUse === "consume"
          ? "ordered consumer doesn't support concurrent consume"
          : "ordered consumer initialized as fetch",
      );
    }
    const session = this.start(options, true, hooks);
    if (this.cursor) this.orderedUse = "consume";
    return session;
  }

  openReader(options: ReaderOptions, owner: ReaderOwner): Reader {
    const { minimum, prefetch, keepAlive, Message } = options;
    const size = prefetch ?? Math.max(minimum, 100);
    const pin = { id: "" };
    let [paused, atLeast] = [false, 0];
    const onMessage = (message: Delivery): void =>
      message.hasMetadata ? owner.onMessage(message) : session.free(1);
    const session: PullSession = this.startConsume(
      {
        ...options.pull,
        max_messages: size,
        keepAlive: keepAlive && { max: keepAlive.max },
        callback: (message) => onMessage(message as Delivery),
      },
      {
        managed: true,
        pin,
        Message,
        keepAliveOwner: keepAlive?.owner,
        shortPulls: this.expectsAcks && !this.isLocal ? "always" : undefined,
        onLate: onMessage,
        onSettled: owner.onSettled?.bind(owner),
        onNotification: owner.onNotification?.bind(owner),
        onLost: owner.onLost?.bind(owner),
        findConsumer: owner.findConsumer?.bind(owner),
      },
    );
    const adjust = (): void => {
      const limit = Math.max(atLeast, paused ? 0 : size);
      session.setLimit(
        limit,
        Math.max(Math.floor(limit * 0.75), Math.min(limit, Math.max(minimum, atLeast)) - 1),
      );
    };
    adjust();
    return {
      get healthy() {
        return session.healthy;
      },
      get pinId() {
        return pin.id;
      },
      limit: size,
      release: (count) => session.free(count),
      setPaused: (value) => ((paused = value), adjust()),
      holdAtLeast: (count) => ((atLeast = count), adjust()),
      checkConsumer: () => session.checkConsumer(),
      stop: () => (session.stop(), session.settled().catch(() => undefined)),
      closed: () => session.closed(),
    };
  }

  startFetch(options: PullSessionOptions | undefined, hooks: SessionHooks = {}): PullSession {
    if (this.orderedUse === "consume") {
      throw new InvalidOperationError("ordered consumer already initialized as consume");
    }
    if (this.orderedUse === "fetching") {
      throw new InvalidOperationError("ordered consumer doesn't support concurrent fetch");
    }
    const session = this.start(options, false, hooks);
    if (this.cursor) {
      this.orderedUse = "fetching";
      void session.closed().then(() => (this.orderedUse = "fetched"));
    }
    return session;
  }

  async next(options?: PullSessionOptions): Promise<Delivery | null> {
    const session = this.startFetch({ ...checkOptions("options", options), max_messages: 1 });
    // As in nats.js, a close that follows at once finds the pull unsent.
    await Promise.resolve();
    if (this.context.core.isClosed()) throw new ClosedConnectionError();
    for await (const message of session.iterator()) return message;
    return null;
  }

  private start(given: PullSessionOptions | undefined, refills: boolean, hooks: SessionHooks): PullSession {
    const options = checkOptions("options", given);
    if (this.cursor && options.bind) throw InvalidArgumentError.format("bind", "is not supported");
    if (this.cursor && usesGroups(options)) {
      throw refills
        ? InvalidArgumentError.format(
            ["group", "min_pending", "min_ack_pending"],
            "cannot be specified for ordered consumers",
          )
        : InvalidArgumentError.format("group", "ordered consumers don't support priority groups");
    }
    const pull = parsePullOptions(options, refills, this.context.core.features, limitsOf(this.cached.config));
    return new PullSession(this, parseSessionOptions(options, this.cached.config, hooks), pull);
  }
}

export function pullHandle(context: JetStreamContext, api: ConsumerAPI, info: ConsumerInfo): PullHandle {
  return new PullHandle(context, { api, info, bound: false, ordered: undefined });
}

/** A push consumer: durable, ordered or bound. */
export class PushHandle extends ConsumerHandle {
  private started = false;

  isPullConsumer(): boolean {
    return false;
  }

  startConsume(options: SessionOptions | undefined, hooks: SessionHooks = {}): PushSession {
    const { config, push_bound } = this.cached;
    if (this.started) throw new InvalidOperationError("consumer already started");
    if (!config.deliver_subject)
      throw new InvalidOperationError("deliver_subject is not set, not a push consumer");
    if (!config.deliver_group && push_bound) throw new InvalidOperationError("consumer is already bound");
    const session = new PushSession(
      this,
      parseSessionOptions(checkOptions("options", options), config, hooks),
    );
    this.started = true;
    void session.closed().then(() => (this.started = false));
    return session;
  }
}
