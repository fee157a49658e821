import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamApiError, type PubAck } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  type Deferred,
  deferred,
  RequestError,
  TimeoutError,
} from "@nats-io/nats-core";
import type {
  ConnectionListener,
  CoreConnection,
  DrainLimits,
  ExpectedReply,
} from "../../client/connection/core";
import { Backoff } from "../../util/retry";
import { within } from "../../util/waiting";
import { asError } from "../../binding/errors/status";
import { attemptTimeout, classify, type JetStreamContext, parsePubAck } from "../../client/jetstream/api";
import { wasRecreated } from "../../client/jetstream/stream-identity";
import { SendWindow, type SendRequest, type PendingSend } from "./window";
import { type Address, type Route, Routes } from "./routes";
import { findStored, isUnmetExpectation } from "./stored";

/** An unanswered message is sent again after this long, a flush, and this long again. */
const RESEND_TIMEOUT_MS = 500;

/**
 * Writes the acknowledged sends of one connection until each is answered. It alone resends: nothing is left in the
 * addon for a later connection, so a send that has timed out is not written afterwards.
 */
export class Sender implements ConnectionListener {
  private readonly core: CoreConnection;
  private readonly window = new SendWindow();
  private readonly routes: Routes;
  private writes = 0;
  private disconnects = 0;
  /** The look-up under way. There is one at a time, since its answer may serve the other subjects too. */
  private lookUp: { forResend: boolean } | undefined;
  private readonly backoff = new Backoff({ maxDelay: 500, ref: false });
  private watching = false;
  private admitting = false;
  private idle: Deferred<void> | undefined;

  constructor(private readonly context: JetStreamContext) {
    this.core = context.core;
    this.routes = new Routes(context, (stream) => this.resend(({ route }) => route?.name === stream));
    this.core.addListener(this);
  }

  send(request: SendRequest): Promise<PubAck> {
    return new Promise((resolve, reject) => {
      const expire = (): void => this.finish(send, new TimeoutError({ cause: send.lastError }));
      const send: PendingSend = {
        stage: "queued",
        needsRoute: request.persistent,
        route: undefined,
        ack: undefined,
        reply: undefined,
        serial: 0,
        resent: false,
        unanswered: 0,
        firstWrittenAt: 0,
        connection: 0,
        failures: 0,
        lastError: undefined,
        next: undefined,
        timer: setTimeout(expire, request.timeout),
        resolve,
        reject,
        ...request,
      };
      this.window.enqueue(send);
      this.admit();
    });
  }

  onDisconnect(): void {
    this.disconnects++;
    this.routes.forgetAll();
    this.lookUp = undefined;
  }

  onReconnect(): void {
    // After the subscriptions have been restored, or the answers would have nowhere to go.
    queueMicrotask(() => this.resend(() => true));
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> | undefined {
    return this.window.inFlight.size > 0 ? within((this.idle = deferred()), deadline) : undefined;
  }

  onClose(): void {
    this.backoff.cancel();
    for (const send of this.window.clear()) this.finish(send, new ClosedConnectionError());
  }

  private admit(): void {
    if (this.admitting) return;
    this.admitting = true;
    for (let send = this.window.admit(); send; send = this.window.admit()) {
      send.stage = "due";
      this.dispatch(send);
    }
    this.admitting = false;
  }

  /** Dispatches the chosen sends again, and with them all that are due, in their original order. */
  private resend(chosen: (send: PendingSend) => boolean): void {
    const sends = [...this.window.inFlight];
    for (const send of sends) if (chosen(send)) send.stage = "due";
    this.dispatchAll(sends, (send) => this.dispatch(send));
  }

  /** No new send is admitted meanwhile, since it would overtake these. */
  private dispatchAll(sends: PendingSend[], action: (send: PendingSend) => void): void {
    this.admitting = true;
    for (const send of sends) if (send.stage === "due") action(send);
    this.admitting = false;
    this.admit();
  }

  private dispatch(send: PendingSend): void {
    if (!this.core.connected) return;
    // A resend is safe only within the stream's duplicate window.
    send.needsRoute ||= send.unanswered > 0;
    if (!send.needsRoute) return this.lookUp?.forResend ? undefined : this.write(send);
    const route = this.routes.find(addressOf(send));
    if (route) this.proceed(send, route);
    else if (!this.lookUp) void this.findRoute(send);
  }

  private async findRoute(asker: PendingSend): Promise<void> {
    const lookUp = (this.lookUp = { forResend: asker.unanswered > 0 });
    const { stream } = addressOf(asker);
    const found = await this.routes
      .lookUp(addressOf(asker), attemptTimeout(this.context, asker.failures))
      .catch(asError);
    if (this.lookUp !== lookUp) return;
    this.lookUp = undefined;
    this.dispatchAll([...this.window.inFlight], (send) => {
      const same = send.subject === asker.subject && addressOf(send).stream === stream;
      if (!found || !send.needsRoute) this.dispatch(send);
      else if (found instanceof Error) return same ? this.onNoRoute(send, found) : this.dispatch(send);
      else if (same || found.serves(addressOf(send))) this.proceed(send, found);
      else this.dispatch(send);
    });
  }

  private onNoRoute(send: PendingSend, error: Error): void {
    if (classify(error) === "missing") return this.finish(send, send.ack ?? error);
    const transient = classify(error) === "transient";
    // A non-persistent send needs no access to the API. Where there is none, it relies on the default window.
    const noApi = !transient || (error instanceof RequestError && error.isNoResponders());
    if (!send.persistent && (noApi || send.unanswered === 0)) return this.write(send);
    if (transient) this.retryLater(send, error);
    else this.finish(send, error);
  }

  private proceed(send: PendingSend, route: Route): void {
    const outcome = route.refusal(send.persistent) ?? send.ack;
    if (outcome) return this.finish(send, outcome);
    send.route = route;
    const cause = send.unanswered > 0 && route.resendRisk(performance.now() - send.firstWrittenAt);
    if (!cause) return this.write(send);
    // On the same connection its answer may yet come.
    if (send.reply && send.connection === this.disconnects)
      return void Object.assign(send, { stage: "sent", lastError: cause });
    const message = `the message is perhaps stored, and was not sent again: ${cause.message}`;
    this.finish(send, Object.assign(new TimeoutError({ cause }), { message }));
  }

  private write(send: PendingSend): void {
    const { core } = this;
    if (!send.reply) void this.awaitReply(send, core.expectReply(send.subject, send.timeout));
    send.stage = "sent";
    send.resent = send.serial > 0;
    send.serial = ++this.writes;
    send.connection = this.disconnects;
    if (send.unanswered++ === 0) send.firstWrittenAt = performance.now();
    send.needsRoute = send.persistent;
    try {
      core.publishUnbuffered(send.subject, send.payload, send.reply?.inbox, send.headers);
    } catch (error) {
      return this.finish(send, asError(error));
    }
    if (!this.watching) void this.resendUnanswered();
  }

  private async awaitReply(send: PendingSend, reply: ExpectedReply): Promise<void> {
    send.reply = reply;
    let outcome: PubAck | Error;
    try {
      outcome = parsePubAck(await reply.reply());
    } catch (error) {
      outcome = asError(error);
    }
    if (send.resent && outcome instanceof Error && isUnmetExpectation(outcome)) {
      const timeout = attemptTimeout(this.context, send.failures);
      const stored = await findStored(this.context, send, timeout).catch(asError);
      if (stored && (!(stored instanceof Error) || classify(stored) === "transient")) outcome = stored;
    }
    send.reply = undefined;
    if (send.stage === "done") return;
    if (outcome instanceof Error) this.onRefused(send, outcome);
    else this.onAccepted(send, outcome);
  }

  private onAccepted(send: PendingSend, ack: PubAck): void {
    const { route } = send;
    if (!send.persistent || !route) return this.finish(send, ack);
    const recreated = wasRecreated({ lastSequence: ack.seq - 1 }, { sequence: route.lastSequence });
    if (ack.stream !== route.name || (recreated && !ack.duplicate)) this.routes.forget(route);
    else route.lastSequence = Math.max(route.lastSequence, ack.seq);
    if (this.routes.isCurrent(route)) return this.finish(send, ack);
    // An ack does not tell the storage, and this may be another stream, or one made again as another kind.
    send.ack = ack;
    send.stage = "due";
    this.dispatch(send);
  }

  private onRefused(send: PendingSend, error: Error): void {
    if (classify(error) !== "transient") return this.finish(send, error);
    if (!(error instanceof TimeoutError)) send.unanswered--;
    if (!(error instanceof JetStreamApiError)) this.forgetRoute(send);
    this.retryLater(send, error);
  }

  /** No stream has answered. It may be electing a leader, or there may be none. */
  private forgetRoute(send: PendingSend): void {
    if (send.route) this.routes.forget(send.route);
    send.needsRoute = true;
  }

  private retryLater(send: PendingSend, error: Error): void {
    this.core.log.debug?.(`a send to ${send.subject} will be tried again: ${error.message}`);
    send.stage = "failed";
    send.lastError = error;
    send.failures++;
    // One pause for all, so that they keep their order. The first to fail sets its length.
    if (this.backoff.waiting) return;
    this.backoff.attempts = send.failures;
    this.backoff.schedule(() => this.resend(({ stage }) => stage === "failed"));
  }

  /** Resends what the server has read and not answered. On a stalled connection, copies would only pile up. */
  private async resendUnanswered(): Promise<void> {
    const pause = (): Promise<void> => sleep(RESEND_TIMEOUT_MS, undefined, { ref: false });
    this.watching = true;
    while (this.window.inFlight.size > 0) {
      const { writes } = this;
      const unanswered = ({ stage, serial }: PendingSend): boolean => stage === "sent" && serial <= writes;
      await pause();
      if (!this.core.connected || ![...this.window.inFlight].some(unanswered)) continue;
      await this.core.flush().catch(() => undefined);
      await pause();
      for (const send of this.window.inFlight) if (unanswered(send)) this.forgetRoute(send);
      this.resend(unanswered);
    }
    this.watching = false;
  }

  private finish(send: PendingSend, outcome: PubAck | Error): void {
    if (send.stage === "done") return;
    send.stage = "done";
    clearTimeout(send.timer);
    send.reply?.cancel();
    this.window.remove(send);
    if (outcome instanceof Error) send.reject(outcome);
    else send.resolve(outcome);
    this.admit();
    if (this.window.inFlight.size === 0) this.idle?.resolve();
  }
}

/** Once a stream has accepted a message, that is the one to look up. */
function addressOf(send: PendingSend): Address {
  return send.ack ? { subject: send.subject, stream: send.ack.stream } : send;
}
