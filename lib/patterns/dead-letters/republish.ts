import { RetentionPolicy, type StreamInfo } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  DrainingConnectionError,
  InvalidOperationError,
  InvalidSubjectError,
} from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { untraced } from "../../client/connection/diagnostics";
import { classify, retryTimeout, streamsOf } from "../../client/jetstream/api";
import { subjectMatches } from "../../util/subjects";
import { StreamConfigError } from "../errors";
import { persist } from "../persist";
import { sendVerbatim } from "../send/send";
import { type ConsumerList, consumersOf, receives } from "./consumers";
import { type DeadLetter, hasExactSubject, headersOfCopy, type StoredLetter } from "./letter";
import { type Letters, READER_PREFIX } from "./letters";

/** Headers that make a message an instruction to the server or a KV client. A copy would repeat the instruction. */
const INSTRUCTIONS = [
  ["Nats-Schedule", "a schedule, which its copy would cancel"],
  ["Nats-Marker-Reason", "a delete marker, whose copy would be a value"],
  ["KV-Operation", "a delete marker, whose copy would delete a newer value"],
];
const INSTEAD = "consumer.redrive() runs a letter through a handler, and publishes nothing";

/** The stream that a copy goes to. */
interface Target extends ConsumerList {
  info: StreamInfo;
}

/** Publishes letters back to their subjects, for one run of `js.redrive`. */
export class Republisher {
  private readonly targets = new Map<string, Target>();

  constructor(
    private readonly letters: Letters,
    private readonly everyConsumer: boolean,
  ) {}

  /** Publishes a copy, and resolves with the error if it is refused. Throws transient errors. */
  async copy(letter: DeadLetter, stored: StoredLetter): Promise<Error | undefined> {
    const { context, stream } = this.letters;
    const timeout = retryTimeout(context);
    try {
      this.checkKind(letter);
      if (!hasExactSubject(stored))
        throw new InvalidOperationError(`the subject of message ${letter.seq} is not UTF-8: ${INSTEAD}`);
      await this.checkReaders(letter);
      const headers = headersOfCopy(stream, stored, letter);
      // The copy stays in its publisher's trace.
      untraced(headers);
      await sendVerbatim(context, letter.subject, stored.data, { qos: "non-persistent", headers, timeout });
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
    const target = await this.findTarget(subject);
    const { config } = target.info;
    const { name } = config;
    const isReader = (each: string): boolean => each.startsWith(READER_PREFIX);
    const consumers = target.consumers.filter((each) => !isReader(each.name));
    const missing = target.missing.filter((each) => !isReader(each));
    if (missing.length > 0 && !this.everyConsumer)
      throw new InvalidOperationError(
        `the consumers ${missing.join(", ")} of ${name} are missing, as when a node is down, and might get the copy of ` +
          `message ${seq} on ${subject}. Try again when they are back, or pass 'everyConsumer: true'; ${INSTEAD}`,
      );
    if (
      config.retention === RetentionPolicy.Interest &&
      !consumers.some((each) => receives(each, config, subject))
    )
      throw new StreamConfigError(
        name,
        "retention",
        `has interest retention, and no consumer for ${subject} has answered`,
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

  private async findTarget(subject: string): Promise<Target> {
    const { context } = this.letters;
    const names = await persist(context, (timeout) => streamsOf(context, subject, timeout)).catch(
      (error: unknown) => {
        if (classify(error) === "missing") (error as Error).message += `: ${INSTEAD}`;
        throw error;
      },
    );
    // The server reads a `*` or `>` in the subject as a wildcard here, and so may name streams that do not take it.
    const targets = await Promise.all(names.map((name) => this.describe(name)));
    const takes = ({ info }: Target): boolean =>
      info.config.subjects.some((each) => subjectMatches(each, subject));
    return targets.find(takes) ?? targets[0];
  }

  private async describe(name: string): Promise<Target> {
    const { letters, targets } = this;
    const target = targets.get(name) ?? {
      info: await letters.streamInfo(name),
      ...(await persist(letters.context, () => consumersOf(letters.context, name))),
    };
    targets.set(name, target);
    return target;
  }
}
