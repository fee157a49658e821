// Direct reads, whose messages are this package's `StoredMsg` like those of any other read.
import type * as official from "@nats-io/jetstream";
import type { QueuedIterator } from "@nats-io/nats-core";
import type { StoredMsg } from "../client/jetstream/stored";
import { nanosOf } from "../client/jetstream/time";
import { withoutUndefined } from "../util/arguments";

type Queue = QueuedIterator<StoredMsg> & { push(item: StoredMsg | (() => void)): void };
type Official = official.JetStreamManager["direct"];
type Query<Method extends keyof Official> = Parameters<Official[Method]>[1];
type Callback<Message> = (done: { err?: Error } | null, message: Message) => void;
type WithCallback<Options> = Options extends unknown
  ? Omit<Options, "callback"> & { callback?: (done: { err?: Error } | null, message: StoredMsg) => void }
  : never;

/** The direct reads of nats.js, which any replica of a stream with `allow_direct` answers. */
export interface DirectStreamAPI {
  /** A stored message, or null if there is none. */
  getMessage(stream: string, query: Query<"getMessage">): Promise<StoredMsg | null>;
  /** The messages from a sequence or a time on. */
  getBatch(stream: string, options: WithCallback<Query<"getBatch">>): Promise<QueuedIterator<StoredMsg>>;
  /** The last message of each subject. */
  getLastMessagesFor(
    stream: string,
    options: WithCallback<Query<"getLastMessagesFor">>,
  ): Promise<QueuedIterator<StoredMsg>>;
}

/** Adds `timestampNanos`. `data` is a Buffer already, since the message came over this package's connection. */
function extend(message: official.StoredMsg): StoredMsg {
  return Object.defineProperty(message, "timestampNanos", {
    get: () => nanosOf(message.timestamp),
  }) as StoredMsg;
}

async function batch<Options extends { callback?: Callback<official.StoredMsg> }>(
  read: (options: Options) => Promise<QueuedIterator<official.StoredMsg>>,
  options: WithCallback<Options>,
): Promise<QueuedIterator<StoredMsg>> {
  const { callback } = options;
  const extended: Callback<official.StoredMsg> | undefined =
    callback && ((done, message) => callback(done, done ? (message as StoredMsg) : extend(message)));
  const messages = (await read({
    ...options,
    callback: extended,
  } as unknown as Options)) as Queue;
  const push = messages.push.bind(messages);
  messages.push = (item) => push(typeof item === "function" ? item : extend(item));
  return messages;
}

export function wrapDirect(direct: Official): DirectStreamAPI {
  return Object.assign(Object.create(direct) as object, {
    getMessage: (stream, query) =>
      direct.getMessage(stream, withoutUndefined(query)).then((found) => found && extend(found)),
    getBatch: (stream, options) => batch((all: Query<"getBatch">) => direct.getBatch(stream, all), options),
    getLastMessagesFor: (stream, options) =>
      batch((all: Query<"getLastMessagesFor">) => direct.getLastMessagesFor(stream, all), options),
  } satisfies DirectStreamAPI);
}
