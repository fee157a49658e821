import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamApiError, type PubAck, PubHeaders } from "@nats-io/jetstream";
import { ClosedConnectionError, type Deferred, deferred, TimeoutError } from "@nats-io/nats-core";
import type { DrainTerms, Participant } from "../connection/participant";
import type { Protocol } from "../connection/protocol";
import type { PendingReply } from "../connection/request";
import { retryDelay, within } from "../util/waiting";
import { JsErrCode } from "../errors/codes";
import { asError } from "../errors/status";
import { command } from "../bridge/command";
import { Op } from "../bridge/layout";
import { attemptTimeout, classify, type Host, parsePubAck } from "../jetstream/api";
import { wasRecreated } from "../jetstream/stream-identity";
import { withFirst } from "./headers";
import { Flight, type Letter, type Parcel } from "./parcel";
import { type Route, Routes } from "./routes";
import { findStored, isUnmetExpectation } from "./stored";

/** Half of the shortest silence, in milliseconds, after which a message is sent again. */
const PATIENCE = 500;
const MAX_REST = 500;

/**
 * Sees the acknowledged sends of one connection through. It alone resends: nothing is left in the addon for a later
 * connection, so a send that has timed out is not written afterwards.
 */
export class Sender implements Participant {
  private readonly protocol: Protocol;
  private readonly flight = new Flight();
  private readonly routes: Routes;
  private writes = 0;
  /** The look-up under way. There is one at a time, since its answer may serve the other subjects too. */
  private lookUp: object | undefined;
  private resting: NodeJS.Timeout | undefined;
  private watching = false;
  private admitting = false;
  private idle: Deferred<void> | undefined;

  constructor(private readonly host: Host) {
    this.protocol = host.context.protocol;
    this.routes = new Routes(host, (stream) => this.resend(({ route }) => route?.name === stream));
    this.protocol.participants.add(this);
  }

  send(letter: Letter): Promise<PubAck> {
    return new Promise((resolve, reject) => {
      const expire = (): void => this.finish(parcel, new TimeoutError({ cause: parcel.lastError }));
      const parcel: Parcel = {
        stage: "queued",
        needsRoute: letter.persistent,
        route: undefined,
        ack: undefined,
        reply: undefined,
        serial: 0,
        resent: false,
        failures: 0,
        lastError: undefined,
        timer: setTimeout(expire, letter.timeout),
        resolve,
        reject,
        ...letter,
      };
      this.flight.enqueue(parcel);
      this.admit();
    });
  }

  onDisconnect(): void {
    this.routes.forgetAll();
    this.lookUp = undefined;
  }

  onReconnect(): void {
    // After the subscriptions have been restored, or the answers would have nowhere to go.
    queueMicrotask(() => this.resend(() => true));
  }

  onDrain({ deadline }: DrainTerms): Promise<unknown> | undefined {
    return this.flight.parcels.size > 0 ? within((this.idle = deferred()), deadline) : undefined;
  }

  onClose(): void {
    clearTimeout(this.resting);
    for (const parcel of this.flight.abandon()) this.finish(parcel, new ClosedConnectionError());
  }

  private admit(): void {
    if (this.admitting) return;
    this.admitting = true;
    for (let parcel = this.flight.admit(); parcel; parcel = this.flight.admit()) {
      parcel.stage = "due";
      this.dispatch(parcel);
    }
    this.admitting = false;
  }

  /** Takes the chosen parcels up again, and with them all that are due, in the order of their sends. */
  private resend(chosen: (parcel: Parcel) => boolean): void {
    const parcels = [...this.flight.parcels];
    for (const parcel of parcels) if (chosen(parcel)) parcel.stage = "due";
    this.dispatchAll(parcels, (parcel) => this.dispatch(parcel));
  }

  /** No new parcel is admitted meanwhile, since it would overtake these. */
  private dispatchAll(parcels: Parcel[], action: (parcel: Parcel) => void): void {
    this.admitting = true;
    for (const parcel of parcels) if (parcel.stage === "due") action(parcel);
    this.admitting = false;
    this.admit();
  }

  private dispatch(parcel: Parcel): void {
    if (!this.protocol.connected) return;
    if (!parcel.needsRoute) return this.write(parcel);
    const route = this.routes.find(parcel);
    if (route) this.proceed(parcel, route);
    else if (!this.lookUp) void this.findRoute(parcel);
  }

  private async findRoute(asker: Parcel): Promise<void> {
    const lookUp = (this.lookUp = {});
    const found = await this.routes
      .lookUp(asker, attemptTimeout(this.host.context, asker.failures))
      .catch(asError);
    if (this.lookUp !== lookUp) return;
    this.lookUp = undefined;
    this.dispatchAll([...this.flight.parcels], (parcel) => {
      const same = parcel.subject === asker.subject && parcel.stream === asker.stream;
      if (!found || !parcel.needsRoute) this.dispatch(parcel);
      else if (found instanceof Error) return same ? this.onNoRoute(parcel, found) : this.dispatch(parcel);
      else if (same || found.serves(parcel)) this.proceed(parcel, found);
      else this.dispatch(parcel);
    });
  }

  private onNoRoute(parcel: Parcel, error: Error): void {
    if (classify(error) === "missing") return this.finish(parcel, parcel.ack ?? error);
    // It only asked in order to fail sooner, and needs no access to the API.
    if (!parcel.persistent) return this.write(parcel);
    if (classify(error) === "transient") this.rest(parcel, error);
    else this.finish(parcel, error);
  }

  private proceed(parcel: Parcel, route: Route): void {
    const outcome = route.refusal(parcel.persistent) ?? parcel.ack;
    if (outcome) return this.finish(parcel, outcome);
    parcel.route = route;
    if (parcel.persistent)
      parcel.headers = withFirst(PubHeaders.ExpectedStreamHdr, route.name, parcel.headers);
    this.write(parcel);
  }

  private write(parcel: Parcel): void {
    const { protocol } = this;
    if (!parcel.reply) void this.awaitReply(parcel, protocol.expectReply(parcel.subject, parcel.timeout));
    parcel.stage = "sent";
    parcel.resent = parcel.serial > 0;
    parcel.serial = ++this.writes;
    parcel.needsRoute = parcel.persistent;
    try {
      protocol.send(
        command(Op.PublishUnbuffered, parcel.subject),
        parcel.payload,
        parcel.reply?.inbox,
        parcel.headers,
      );
    } catch (error) {
      return this.finish(parcel, asError(error));
    }
    if (!this.watching) void this.watch();
  }

  private async awaitReply(parcel: Parcel, reply: PendingReply): Promise<void> {
    parcel.reply = reply;
    let outcome: PubAck | Error;
    try {
      outcome = parsePubAck(await reply.reply());
    } catch (error) {
      outcome = asError(error);
    }
    if (parcel.resent && outcome instanceof Error && isUnmetExpectation(outcome)) {
      const timeout = attemptTimeout(this.host.context, parcel.failures);
      const stored = await findStored(this.host, parcel, timeout).catch(asError);
      if (stored && (!(stored instanceof Error) || classify(stored) === "transient")) outcome = stored;
    }
    parcel.reply = undefined;
    if (parcel.stage === "done") return;
    if (outcome instanceof Error) this.onRefused(parcel, outcome);
    else this.onAccepted(parcel, outcome);
  }

  private onAccepted(parcel: Parcel, ack: PubAck): void {
    const { route } = parcel;
    if (!parcel.persistent || !route) return this.finish(parcel, ack);
    const recreated = wasRecreated({ lastSequence: ack.seq - 1 }, { sequence: route.lastSequence });
    if (recreated && !ack.duplicate) this.routes.forget(route);
    route.lastSequence = Math.max(route.lastSequence, ack.seq);
    if (this.routes.isCurrent(route)) return this.finish(parcel, ack);
    // An ack does not tell the storage, and the stream may have been made again as another kind.
    parcel.ack = ack;
    parcel.stage = "due";
    this.dispatch(parcel);
  }

  private onRefused(parcel: Parcel, error: Error): void {
    const mismatch = error instanceof JetStreamApiError && error.code === JsErrCode.JSStreamNotMatchErr;
    const moved = mismatch && parcel.persistent && parcel.stream === undefined;
    if (!moved && classify(error) !== "transient") return this.finish(parcel, error);
    if (moved || !(error instanceof JetStreamApiError)) this.doubt(parcel);
    this.rest(parcel, error);
  }

  /** No stream has answered. It may be electing a leader, or there may be none. */
  private doubt(parcel: Parcel): void {
    if (parcel.route) this.routes.forget(parcel.route);
    parcel.needsRoute = true;
  }

  private rest(parcel: Parcel, error: Error): void {
    this.protocol.log.debug?.(`a send to ${parcel.subject} will be tried again: ${error.message}`);
    parcel.stage = "resting";
    parcel.lastError = error;
    const delay = retryDelay(++parcel.failures, MAX_REST);
    // One timer for all, so that they keep their order.
    this.resting ??= setTimeout(() => {
      this.resting = undefined;
      this.resend(({ stage }) => stage === "resting");
    }, delay).unref();
  }

  /** Resends what the server has read and not answered. On a stalled connection, copies would only pile up. */
  private async watch(): Promise<void> {
    const pause = (): Promise<void> => sleep(PATIENCE, undefined, { ref: false });
    this.watching = true;
    while (this.flight.parcels.size > 0) {
      const { writes } = this;
      const unanswered = ({ stage, serial }: Parcel): boolean => stage === "sent" && serial <= writes;
      await pause();
      if (!this.protocol.connected || ![...this.flight.parcels].some(unanswered)) continue;
      await this.protocol.flush().catch(() => undefined);
      await pause();
      for (const parcel of this.flight.parcels) if (unanswered(parcel)) this.doubt(parcel);
      this.resend(unanswered);
    }
    this.watching = false;
  }

  private finish(parcel: Parcel, outcome: PubAck | Error): void {
    if (parcel.stage === "done") return;
    parcel.stage = "done";
    clearTimeout(parcel.timer);
    parcel.reply?.cancel();
    this.flight.remove(parcel);
    if (outcome instanceof Error) parcel.reject(outcome);
    else parcel.resolve(outcome);
    this.admit();
    if (this.flight.parcels.size === 0) this.idle?.resolve();
  }
}
