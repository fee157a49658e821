import type { JetStreamPublishOptions } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { checkKnownOptions, checkOptions, invalid, timeoutOr } from "../../util/arguments";
import { checkName } from "../../util/names";

/**
 * What a send promises. `direct`: at most once, and never stored. `non-persistent`: accepted by a stream of any
 * storage. `persistent`: accepted by a file-backed stream.
 */
export type Qos = "direct" | "non-persistent" | "persistent";

/** Options of `js.send`: those of `js.publish` but for `retries`, since it resends until its `timeout`. */
export interface SendOptions extends Partial<Omit<JetStreamPublishOptions, "retries">> {
  /** `"persistent"` by default. */
  qos?: Qos;
  /** Ends the send with an `AbortError`. What has not been written by then never is. */
  signal?: AbortSignal;
}

const LEVELS: readonly Qos[] = ["direct", "non-persistent", "persistent"];
const FOR_STREAMS = ["msgID", "expect", "ttl", "schedule", "cancelSchedule"] as const;
const KNOWN = ["qos", "timeout", "headers", "signal", ...FOR_STREAMS] as const;

export function parseSendOptions(
  given: SendOptions | undefined,
  defaultTimeout: number,
): { qos: Qos; timeout: number; signal?: AbortSignal; forStream?: SendOptions } {
  if (given === undefined) return { qos: "persistent", timeout: defaultTimeout };
  const options = checkKnownOptions(given, KNOWN);
  const { qos = "persistent", msgID, signal } = options;
  if (!LEVELS.includes(qos)) throw invalid("qos", `must be one of ${LEVELS.join(", ")}`, qos);
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid("signal", "must be an AbortSignal", signal);
  const needsStream = FOR_STREAMS.find((name) => options[name] !== undefined);
  if (needsStream && qos === "direct")
    throw InvalidArgumentError.format(needsStream, "needs a stream, and qos 'direct' reaches none");
  if (msgID !== undefined && (typeof msgID !== "string" || /[\r\n]/.test(msgID))) {
    throw invalid("msgID", "must be one line of text", msgID);
  }
  const { streamName } = checkOptions("expect", options.expect);
  if (streamName) checkName("expect.streamName", streamName);
  return {
    qos,
    timeout: timeoutOr(defaultTimeout, options.timeout),
    signal,
    forStream: needsStream && options,
  };
}
