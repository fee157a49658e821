import { AckPolicy, type ConsumerAPI, type ConsumerInfo } from "@nats-io/jetstream";
import { ClosedConnectionError, InvalidArgumentError, InvalidOperationError } from "@nats-io/nats-core";
import { checkOptions } from "../../../util/arguments";
import type { ConsumerParts } from "../../compat/jetstream";
import type { JetStreamContext } from "../api";
import { ConsumerHandle } from "./handle";
import { type SessionOptions, parseSessionOptions } from "./session-options";
import type { Delivery } from "../acks/message";
import { ByteBudget, type Traffic } from "./byte-budget";
import { parsePullOptions, type PullRequestOptions, type PullSettings, usesGroups } from "./pull-options";
import { limitsOf } from "./pull-limits";
import type { MessageFilter, Reader, ReaderOptions, ReaderOwner } from "./reader";
import { NextFetch } from "./next-fetch";
import { Puller } from "./puller";
import { isReceiving, PushReceiver } from "./push-receiver";
import { Session } from "./session";
import { BASE_WINDOW } from "./window";

export type PullSessionOptions = SessionOptions & PullRequestOptions;

/** A pull consumer, ordered or not. */
export class PullHandle extends ConsumerHandle {
  /** An ordered consumer has one cursor, so it serves one consume, or fetches one after another. */
  private orderedUse: "consume" | "fetching" | "fetched" | undefined;
  private lastNext: NextFetch | undefined;
  private fetched: Traffic | undefined;

  isPullConsumer(): boolean {
    return true;
  }

  startConsume(options: PullSessionOptions | undefined, filter?: MessageFilter): Session {
    if (this.orderedUse) {
      throw new InvalidOperationError(
        this.orderedUse === "consume"
          ? "ordered consumer doesn't support concurrent consume"
          : "ordered consumer initialized as fetch",
      );
    }
    const session = this.start(options, true, { filter });
    if (this.cursor) this.orderedUse = "consume";
    return session;
  }

  openReader(options: ReaderOptions, owner: ReaderOwner): Reader {
    const { minimum, floor = minimum, prefetch, keepAlive } = options;
    const pull: PullSettings = {
      ...this.parsePull(options.pull ?? {}, true),
      fitsLimits: true,
      // On its way between two servers, a delivery that crosses a stop would reach no one. See `Withdrawal`.
      alwaysShort: this.expectsAcks && !this.isLocal,
      window: {
        floor: Math.max(floor, this.cursor ? BASE_WINDOW : 1),
        least: Math.max(1, minimum),
        fixed: prefetch,
        minimum,
        keptAlive: keepAlive !== undefined,
      },
    };
    const puller = new Puller(
      this,
      pull,
      { ...options, keepAlive: this.expectsAcks ? keepAlive : undefined },
      owner,
    );
    puller.start();
    return puller;
  }

  startFetch(options: PullSessionOptions | undefined, repeats = false): Session<Puller> {
    if (this.orderedUse === "consume") {
      throw new InvalidOperationError("ordered consumer already initialized as consume");
    }
    if (this.orderedUse === "fetching") {
      throw new InvalidOperationError("ordered consumer doesn't support concurrent fetch");
    }
    const session = this.start(options, false, { repeats });
    if (this.cursor) {
      this.orderedUse = "fetching";
      void session.closed().then(() => (this.orderedUse = "fetched"));
    }
    return session;
  }

  async next(given?: PullSessionOptions): Promise<Delivery | null> {
    const options = { ...checkOptions("options", given), max_messages: 1, callback: undefined };
    const reused = this.lastNext?.claim(options) && this.lastNext;
    // An ordered consumer must be free for another fetch as soon as this one has its message.
    const fetch = reused || new NextFetch(this.startFetch(options, !this.cursor), options);
    this.lastNext = fetch;
    // As in nats.js, a close that follows at once finds the pull unsent.
    await Promise.resolve();
    if (this.context.core.isClosed()) throw new ClosedConnectionError();
    return fetch.take(fetch === reused);
  }

  private start(
    given: PullSessionOptions | undefined,
    refills: boolean,
    { filter, repeats }: { filter?: MessageFilter; repeats?: boolean },
  ): Session<Puller> {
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
    const pull = this.parsePull(options, refills);
    const settings = parseSessionOptions(options, this.cached.config, filter);
    const { keepAlive, bind, abortOnMissing } = settings;
    const traffic = refills ? undefined : (this.fetched ??= ByteBudget.of(this.context.core).trafficOf(this));
    return new Session(
      this,
      settings,
      (session) => new Puller(this, pull, { keepAlive, bind, abortOnMissing, traffic, repeats }, session),
    );
  }

  private parsePull(options: PullRequestOptions, refills: boolean): PullSettings {
    return parsePullOptions(options, refills, this.context.core.features, limitsOf(this.cached.config));
  }
}

export function pullHandle(context: JetStreamContext, api: ConsumerAPI, info: ConsumerInfo): PullHandle {
  return new PullHandle(context, { api, info, bound: false, ordered: undefined });
}

/** A push consumer: durable, ordered or bound. */
export class PushHandle extends ConsumerHandle {
  private started = false;

  constructor(context: JetStreamContext, parts: ConsumerParts) {
    super(context, parts);
    // The server takes a moment to notice a subscription, so the info may not show one that left just before it.
    const { deliver_subject = "" } = parts.info.config;
    if (!parts.bound && isReceiving(context.core, deliver_subject))
      this.cached = { ...parts.info, push_bound: true };
  }

  isPullConsumer(): boolean {
    return false;
  }

  startConsume(options: SessionOptions | undefined, filter?: MessageFilter): Session {
    const { config, push_bound } = this.cached;
    if (this.started) throw new InvalidOperationError("consumer already started");
    if (!config.deliver_subject)
      throw new InvalidOperationError("deliver_subject is not set, not a push consumer");
    if (config.ack_policy === AckPolicy.FlowControl) {
      throw new InvalidOperationError(
        `consumer ${this.name} has ack_policy "flow_control", which is for mirrors and sources: it would ack ` +
          'messages that no one has handled. Use "explicit" or "all"',
      );
    }
    if (!config.deliver_group && push_bound) throw new InvalidOperationError("consumer is already bound");
    const settings = parseSessionOptions(checkOptions("options", options), config, filter);
    const session = new Session(this, settings, (owner) => new PushReceiver(this, settings, owner));
    this.started = true;
    void session.closed().then(() => (this.started = false));
    return session;
  }
}
