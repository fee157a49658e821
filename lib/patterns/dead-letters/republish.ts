import { type ConsumerInfo, RetentionPolicy, type StreamInfo } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  DrainingConnectionError,
  InvalidOperationError,
  InvalidSubjectError,
} from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { untraced } from "../../client/connection/diagnostics";
import { classify, streamsOf } from "../../client/jetstream/api";
import { StreamConfigError } from "../errors";
import { send } from "../send/send";
import { consumersOf, receives } from "./consumers";
import { type DeadLetter, headersOfCopy, type StoredLetter } from "./letter";
import { type Letters, READER_PREFIX } from "./letters";

/** Headers that make a message an instruction to the server or a KV client. A copy would be another one. */
const INSTRUCTIONS = [
  ["Nats-Schedule", "a schedule, which its copy would cancel"],
  ["Nats-Marker-Reason", "a delete marker, whose copy would be a value"],
  ["KV-Operation", "a delete marker, whose copy would delete a newer value"],
];
const INSTEAD = "consumer.redrive() runs a letter through a handler, and publishes nothing";

/** Publishes letters back to their subjects, for one run of `js.redrive`. */
export class Republisher {
  private readonly targets = new Map<string, { info: StreamInfo; consumers: ConsumerInfo[] }>();

  constructor(
    private readonly letters: Letters,
    private readonly everyConsumer: boolean,
  ) {}

  /** Resolves with why there is no confirmed copy, if there is none. @throws what a later run may not meet. */
  async copy(letter: DeadLetter, stored: StoredLetter): Promise<Error | undefined> {
    const { context, stream, stepTimeout: timeout } = this.letters;
    try {
      this.checkKind(letter);
      await this.checkReaders(letter);
      const headers = headersOfCopy(stream, stored, letter);
      // The copy stays in its publisher's trace.
      untraced(headers);
      await send(context, letter.subject, stored.data, { qos: "non-persistent", headers, timeout });
      return undefined;
    } catch (error) {
      const ended = error instanceof ClosedConnectionError || error instanceof DrainingConnectionError;
      if (ended || classify(error) === "transient") throw error;
      return asError(error);
    }
  }

  private checkKind({ subject, headers, seq }: DeadLetter): void {
    const [, kind] = INSTRUCTIONS.find(([name]) => headers?.has(name)) ?? [];
    if (kind) throw new InvalidOperationError(`message ${seq} on ${subject} is ${kind}: ${INSTEAD}`);
    // Whoever may write a letter must not get the API called with the rights of whoever redrives it.
    if (
      !/^\$(JS\.(?!EVENT\.)|SYS\.REQ\.)/.test(subject) &&
      !subject.startsWith(`${this.letters.context.prefix}.`)
    )
      return;
    const error = new InvalidSubjectError(subject);
    error.message += " (a dead letter is not redriven to the server's own API)";
    throw error;
  }

  private async checkReaders({ subject, stream, consumer, seq }: DeadLetter): Promise<void> {
    const { letters } = this;
    const [name] = await letters
      .step((timeout) => streamsOf(letters.context, subject, timeout))
      .catch((error: unknown) => {
        if (classify(error) === "missing") (error as Error).message += `: ${INSTEAD}`;
        throw error;
      });
    const target = this.targets.get(name) ?? {
      info: await letters.streamInfo(name),
      consumers: await consumersOf(name, (path, body) => letters.request(path, body)),
    };
    this.targets.set(name, target);
    const { config } = target.info;
    const consumers = target.consumers.filter((each) => !each.name.startsWith(READER_PREFIX));
    if (
      config.retention === RetentionPolicy.Interest &&
      !consumers.some((each) => receives(each, config, subject))
    )
      throw new StreamConfigError(
        name,
        "retention",
        `has interest retention, and no consumer for ${subject}`,
      );
    const others = consumers.filter(
      (each) => receives(each, config, subject) !== false && (name !== stream || each.name !== consumer),
    );
    if (this.everyConsumer || others.length === 0) return;
    throw new InvalidOperationError(
      `${consumer} gave up message ${seq} on ${subject}, but ${others.map((each) => each.name).join(", ")} would get ` +
        `its copy too. Pass 'everyConsumer: true' to allow that; ${INSTEAD}`,
    );
  }
}
