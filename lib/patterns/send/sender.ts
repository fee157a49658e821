import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamApiError, type PubAck } from "@nats-io/jetstream";
import { ClosedConnectionError, type Deferred, deferred, type Msg, TimeoutError } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { jserrors } from "../../client/compat/jetstream";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import {
  attemptTimeout,
  classify,
  DUPLICATE_IN_PROCESS,
  hasCode,
  type JetStreamContext,
  parsePubAck,
} from "../../client/jetstream/api";
import { Backoff } from "../../util/retry";
import { within } from "../../util/waiting";
import { LineLimit } from "./line-limit";
import {
  abortError,
  findStored,
  isUnmetExpectation,
  perhapsStored,
  reachedNoOne,
  requestError,
  unconfirmedError,
  withStored,
} from "./outcome";
import { PendingSend, type SendRequest } from "./pending";
import { SendQueue } from "./queue";
import type { StreamFacts } from "./stream-facts";
import { StreamFinder } from "./stream-finder";
import { Streams } from "./streams";

/** An unanswered message is sent again after this long, a flush, and this long again. */
const RESEND_TIMEOUT_MS = 500;
const MAX_UNCONFIRMED = 5;

/**
 * Writes the acknowledged sends of one connection until each is answered. It alone resends: nothing is left in the
 * addon for a later connection, so a send that has ended is not written afterwards.
 */
export class Sender implements ConnectionListener {
  private readonly core: CoreConnection;
  private readonly queue: SendQueue;
  private readonly streams: Streams;
  private readonly finder: StreamFinder;
  private readonly lineLimit: LineLimit;
  /** The subjects of admitted sends that wait to be written. Later sends to them wait too. */
  private readonly blocked = new Set<string>();
  /** By subject, the last send that may have been stored while an earlier one had not ended. */
  private readonly storedAhead = new Map<string, number>();
  /** The sends of each signal, so that it has one listener however many they are. */
  private readonly abortable = new Map<AbortSignal, { sends: Set<PendingSend>; abort: () => void }>();
  private readonly backoff = new Backoff({ maxDelay: 500, ref: false });
  private writes = 0;
  private disconnects = 0;
  private watching = false;
  private busy = false;
  private passDue = false;
  private idle: Deferred<void> | undefined;

  constructor(private readonly context: JetStreamContext) {
    this.core = context.core;
    this.streams = new Streams(context, {
      onAnswered: () => this.pass(),
      onLeader: (stream) => this.resend(({ stage, facts }) => stage === "sent" && facts?.name === stream),
    });
    this.queue = new SendQueue(this.core, this.streams.index, () => this.admit());
    this.finder = new StreamFinder(context, this.streams);
    this.lineLimit = new LineLimit(this.core, {
      onRefused: (send, error) => {
        send.unanswered--;
        this.finish(send, send.unanswered > 0 ? perhapsStored(error) : error);
      },
      onIdle: () => this.passSoon(),
    });
    this.core.addListener(this);
  }

  send(request: SendRequest): Promise<PubAck> {
    return new Promise((resolve, reject) => {
      const send = new PendingSend(request, ++this.streams.clock, this, resolve, reject);
      try {
        this.queue.add(send);
      } catch (error) {
        return reject(withStored(asError(error), "no"));
      }
      send.timer = setTimeout(this.expire, request.timeout, send);
      if (request.signal) this.listen(request.signal).add(send);
      this.admit();
      if (send.stage === "queued") this.finder.add(send);
    });
  }

  onDisconnect(): void {
    this.disconnects++;
    this.streams.clear();
    this.lineLimit.onDisconnect();
    this.resend(() => true);
  }

  onReconnect(): void {
    this.passSoon();
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> | undefined {
    return this.queue.admitted.size > 0 ? within((this.idle = deferred()), deadline) : undefined;
  }

  onClose(): void {
    this.backoff.cancel();
    for (const send of this.queue.clear()) this.finish(send, new ClosedConnectionError());
  }

  private admit(): void {
    if (this.busy) return;
    this.busy = true;
    for (let send; (send = this.queue.admit());) {
      send.stage = "due";
      this.finder.delete(send);
      this.advance(send);
    }
    this.busy = false;
    if (this.queue.admitted.size > 0) return;
    if (this.storedAhead.size > 0) this.storedAhead.clear();
    this.idle?.resolve();
  }

  /** Takes every admitted send as far as it can go, in their original order. */
  private pass(): void {
    const sends = [...this.queue.admitted.keys()];
    const written = new Set<string>();
    for (const send of sends.toReversed()) {
      const { requestSubject: subject, serial } = send;
      const isStored = (this.storedAhead.get(subject) ?? 0) > serial;
      send.overtaken = isStored ? "stored" : written.has(subject) ? "perhaps" : undefined;
      if (send.unanswered > 0) written.add(subject);
    }
    this.passDue = false;
    this.blocked.clear();
    this.busy = true;
    for (const send of sends) if (send.stage === "due" || send.stage === "failed") this.advance(send);
    this.busy = false;
    this.admit();
    this.finder.askAll();
  }

  /** Deferred, so that after a reconnect the subscriptions are restored first. */
  private passSoon(): void {
    if (!this.passDue) queueMicrotask(() => this.pass());
    this.passDue = true;
  }

  private advance(send: PendingSend): void {
    const { blocked } = this;
    const mayGo =
      send.stage === "due" &&
      this.core.connected &&
      !this.lineLimit.busy &&
      (blocked.size === 0 || !blocked.has(send.requestSubject));
    if (mayGo) this.dispatch(send);
    if (send.stage === "due" || send.stage === "failed") blocked.add(send.requestSubject);
  }

  private dispatch(send: PendingSend): void {
    if (send.factsSince === undefined) return this.write(send);
    const facts = this.streams.find(
      send.address,
      send.factsSince,
      attemptTimeout(this.context, send.failures),
    );
    if (!facts) return;
    if (facts instanceof Error) return this.onNoFacts(send, facts);
    const refusal = facts.refusal(send.request.persistent);
    // The stream's config may have been corrected since the look-up.
    if (refusal && facts.asked.clock < send.serial)
      return this.dispatch(Object.assign(send, { factsSince: send.serial }));
    if (refusal ?? send.ack) return this.finish(send, refusal ?? send.ack!);
    send.facts = facts;
    const risk = this.resendRisk(send, facts);
    if (risk) this.withhold(send, risk);
    else this.write(send);
  }

  private resendRisk(
    { unanswered, firstWrite, overtaken }: PendingSend,
    facts: StreamFacts,
  ): Error | undefined {
    // One server stores what it has read in order, so it has this message if it has the later one.
    const inOrder = unanswered > 0 && facts.info.config.num_replicas <= 1 && facts.serverId !== undefined;
    if (facts.replacesValues && (overtaken === "stored" || (overtaken && !inOrder)))
      return new Error("it could replace the value of a later send to its subject");
    return unanswered > 0 ? facts.resendRisk(firstWrite!) : undefined;
  }

  /** The message must not be written again. On the same connection its answer may yet come. */
  private withhold(send: PendingSend, cause: Error): void {
    if (send.unanswered === 0) this.finish(send, requestError(cause));
    else if (send.connection !== this.disconnects) this.finish(send, perhapsStored(cause));
    else Object.assign(send, { stage: "sent", lastError: cause });
  }

  /** `error` is shared by several sends, whose `stored` may differ. */
  private onNoFacts(send: PendingSend, error: Error): void {
    const kind = classify(error);
    if (kind === "missing" && send.ack && send.ack.stream !== send.facts?.name) {
      // No such stream exists, so a subscriber has answered.
      return void Object.assign(send, { ack: undefined, stage: "sent" });
    }
    if (kind === "missing" && send.unanswered > 0 && send.facts)
      return this.finish(send, perhapsStored(error));
    if (kind === "missing") return this.finish(send, jserrors.StreamNotFoundError.fromMessage(error.message));
    // A non-persistent send needs no access to the API for its first copy.
    if (!send.request.persistent && send.unanswered === 0 && !send.overtaken) return this.write(send);
    if (kind === "transient") this.retryLater(send, error);
    else if (send.unanswered > 0 && !send.ack) this.withhold(send, error);
    else this.finish(send, send.ack ? perhapsStored(error) : error);
  }

  private write(send: PendingSend): void {
    const { core } = this;
    try {
      send.inbox ||= core.sharedInbox.add(send);
      if (!this.lineLimit.write(send)) return;
    } catch (error) {
      return this.finish(send, send.unanswered > 0 ? perhapsStored(asError(error)) : asError(error));
    }
    send.stage = "sent";
    send.write = ++this.writes;
    send.connection = this.disconnects;
    if (send.unanswered++ === 0)
      send.firstWrite = {
        at: performance.now(),
        serverId: core.info?.server_id,
        after: send.facts?.lastSequence ?? 0,
      };
    if (!this.watching) void this.resendUnanswered();
  }

  onReply(send: PendingSend, reply: Msg | Error): void {
    if (reply instanceof Error && !reachedNoOne(reply)) return this.finish(send, requestError(reply));
    const answer = reply instanceof Error ? requestError(reply) : parsePubAck(reply);
    // An ordinary subscriber has answered, perhaps ahead of the stream.
    if (!answer || send.ack) return;
    if (answer instanceof Error) this.onRefused(send, answer);
    else if (answer.seq > 0) this.onAccepted(send, answer);
    else if (send.failures < MAX_UNCONFIRMED) this.retryLater(send, unconfirmedError(answer.stream));
    else this.finish(send, unconfirmedError(answer.stream));
  }

  private onAccepted(send: PendingSend, ack: PubAck): void {
    const { facts } = send;
    if (!facts) this.finder.noteAck(ack.stream);
    else if (ack.stream === facts.name && (ack.seq > facts.lastSequence || ack.duplicate))
      facts.lastSequence = Math.max(facts.lastSequence, ack.seq);
    else this.streams.forget(facts);
    if (!send.request.persistent || (facts && this.streams.isCurrent(facts))) return this.finish(send, ack);
    // An ack does not tell the storage, and this may be another stream, or one that was recreated as another kind.
    Object.assign(send, { ack, stage: "due", factsSince: 0 });
    this.passSoon();
  }

  private onRefused(send: PendingSend, error: Error): void {
    if (!hasCode(error, DUPLICATE_IN_PROCESS)) send.unanswered = Math.max(0, send.unanswered - 1);
    // No stream has answered. It may be electing a leader, or its subjects may have changed.
    if (send.facts && !(error instanceof JetStreamApiError)) this.streams.forget(send.facts);
    if (classify(error) === "transient") return this.retryLater(send, error);
    if (send.unanswered === 0) return this.finish(send, error);
    // The refusal of a resend says nothing of the first copy.
    const stored = isUnmetExpectation(error) ? findStored(this.context, send) : Promise.resolve(undefined);
    send.write = Infinity;
    void stored.catch(() => undefined).then((ack) => this.finish(send, ack ?? perhapsStored(error)));
  }

  private retryLater(send: PendingSend, error: Error): void {
    this.core.log.debug?.(`a send to ${send.requestSubject} will be tried again: ${error.message}`);
    send.stage = "failed";
    send.lastError = error;
    this.blocked.add(send.requestSubject);
    send.failures++;
    // One pause for all, so that they keep their order. The first to fail sets its length.
    if (this.backoff.waiting) return;
    this.backoff.attempts = send.failures;
    this.backoff.schedule(() => this.resend(({ stage }) => stage === "failed"));
  }

  /** Makes the chosen sends due again, once their stream has been looked up anew. */
  private resend(chosen: (send: PendingSend) => boolean): void {
    const since = ++this.streams.clock;
    this.streams.clearFailures();
    for (const send of this.queue.admitted.keys()) {
      if (!chosen(send)) continue;
      send.stage = "due";
      this.blocked.add(send.requestSubject);
      if (send.write > 0 || send.factsSince !== undefined) send.factsSince = since;
    }
    this.passSoon();
  }

  /** Resends what the server has read and not answered. On a stalled connection, copies would only pile up. */
  private async resendUnanswered(): Promise<void> {
    const { admitted } = this.queue;
    const pause = (): Promise<void> => sleep(RESEND_TIMEOUT_MS, undefined, { ref: false });
    this.watching = true;
    while (admitted.size > 0) {
      const { writes } = this;
      const unanswered = ({ stage, write }: PendingSend): boolean => stage === "sent" && write <= writes;
      await pause();
      if (!this.core.connected || ![...admitted.keys()].some(unanswered)) continue;
      await this.core.flush().catch(() => undefined);
      await pause();
      for (const send of admitted.keys()) if (unanswered(send) && send.facts) this.streams.forget(send.facts);
      this.resend(unanswered);
    }
    this.watching = false;
  }

  private readonly expire = (send: PendingSend): void => {
    // The answer may have arrived, and wait behind a backlog.
    if (send.inbox) this.core.sharedInbox.expedite(send);
    this.finish(send, new TimeoutError({ cause: send.lastError }));
  };

  private listen(signal: AbortSignal): Set<PendingSend> {
    let entry = this.abortable.get(signal);
    if (entry) return entry.sends;
    const sends = new Set<PendingSend>();
    // Last first, so that none is written in the place of another.
    const abort = (): void => [...sends].reverse().forEach((send) => this.finish(send, abortError(signal)));
    this.abortable.set(signal, (entry = { sends, abort }));
    signal.addEventListener("abort", abort);
    return entry.sends;
  }

  private finish(send: PendingSend, outcome: PubAck | Error): void {
    const { stage, request, unanswered } = send;
    const { admitted } = this.queue;
    if (stage === "done") return;
    send.stage = "done";
    clearTimeout(send.timer);
    if (stage === "queued") this.finder.delete(send);
    if (send.inbox) this.core.sharedInbox.cancel(send);
    const entry = request.signal && this.abortable.get(request.signal);
    if (entry?.sends.delete(send) && entry.sends.size === 0) {
      request.signal!.removeEventListener("abort", entry.abort);
      this.abortable.delete(request.signal!);
    }
    if (unanswered > 0 && admitted.keys().next().value !== send) this.noteStoredAhead(send);
    this.queue.remove(send, !(outcome instanceof Error) || unanswered === 0);
    if (outcome instanceof Error) send.reject(withStored(outcome, unanswered > 0 ? "perhaps" : "no"));
    else send.resolve(outcome);
    // After a timeout, the sends behind this one go on with the look-up or the retry that it was waiting for.
    if ((stage === "due" || stage === "failed") && !this.busy && !(outcome instanceof TimeoutError))
      this.passSoon();
    this.admit();
  }

  private noteStoredAhead({ requestSubject, serial }: PendingSend): void {
    const { storedAhead } = this;
    storedAhead.set(requestSubject, Math.max(serial, storedAhead.get(requestSubject) ?? 0));
    if (storedAhead.size % 4096 !== 0) return;
    const oldest = [...this.queue.admitted.keys()].reduce(
      (least, send) => Math.min(least, send.serial),
      serial,
    );
    for (const [subject, ahead] of storedAhead) if (ahead < oldest) storedAhead.delete(subject);
  }
}
