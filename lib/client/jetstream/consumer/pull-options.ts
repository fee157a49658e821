import type { PullOptions } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { checkCount, checkDuration, checkToken } from "../../../util/arguments";
import { Feature, jserrors, type ServerFeatures } from "../../compat/jetstream";
import { type Amount, REFILL_AT } from "./credit";
import type { PullLimits } from "./pull-limits";
import { BASE_WINDOW, type WindowSettings } from "./window";

/** The options of consume and fetch that shape a pull, before they are checked. */
export type PullRequestOptions = Partial<
  Record<
    | "max_messages"
    | "max_bytes"
    | "threshold_messages"
    | "threshold_bytes"
    | "expires"
    | "idle_heartbeat"
    | "min_pending"
    | "min_ack_pending"
    | "priority",
    number
  >
> & { group?: string };

export interface PullSettings {
  /** True for consume, false for fetch. */
  refills: boolean;
  limit: Amount;
  threshold: Amount;
  /** Milliseconds. */
  heartbeat: number;
  expires: number;
  /** What every pull request carries beside its amount and times. */
  request: Partial<PullOptions>;
  /** Nothing, where `limit` is the user's own. */
  window: WindowSettings | undefined;
  /** Whether requests keep within the consumer's limits from the start, and not only after a refusal. */
  fitsLimits: boolean;
  /** Whether even an idle consumer's pulls are short, so that a stop can wait for their end. */
  alwaysShort: boolean;
}

const USER_WINDOW: WindowSettings = {
  floor: BASE_WINDOW,
  least: BASE_WINDOW,
  fixed: undefined,
  minimum: 0,
  keptAlive: true,
};

const SIZES = ["max_messages", "max_bytes", "threshold_messages", "threshold_bytes"] as const;

/** The defaults of a fetch are within `limits`. What it is given beyond them is for the server to refuse. */
export function parsePullOptions(
  options: PullRequestOptions,
  refills: boolean,
  features: ServerFeatures,
  limits: PullLimits,
): PullSettings {
  const count = (name: Exclude<keyof PullRequestOptions, "group">): number =>
    checkCount(name, options[name] ?? 0);
  const bytes = count("max_bytes");
  if (bytes > 0 && count("max_messages") > 0) {
    throw InvalidArgumentError.format(["max_messages", "max_bytes"], "are mutually exclusive");
  }
  const fitted = (value: number, name: keyof PullLimits): number =>
    refills ? value : Math.min(value, limits[name]);
  const limit = { messages: count("max_messages") || fitted(BASE_WINDOW, "messages"), bytes };
  const expires = checkDuration("expires", options.expires ?? 0) || fitted(30_000, "expires");
  if (options.expires && expires < 1000)
    throw InvalidArgumentError.format("expires", "must be at least 1000ms");
  const wanted = checkDuration("idle_heartbeat", options.idle_heartbeat ?? 0) || expires / 2;
  const heartbeat = Math.max(500, Math.min(wanted, 30_000));
  const request = {};

  const { group, min_pending, min_ack_pending, priority } = options;
  if (usesGroups(options)) {
    checkGroup(group, features);
    Object.assign(request, { group });
    if (count("min_pending") > 0) Object.assign(request, { min_pending });
    if (count("min_ack_pending") > 0) Object.assign(request, { min_ack_pending });
    if (priority !== undefined && priority !== null) Object.assign(request, { priority: count("priority") });
  }
  const sized = SIZES.some((name) => count(name) > 0);
  const fallback = thresholdOf(limit);
  return {
    refills,
    limit,
    threshold: refills
      ? {
          messages: count("threshold_messages") || fallback.messages,
          bytes: count("threshold_bytes") || fallback.bytes,
        }
      : limit,
    heartbeat,
    expires,
    request,
    window: refills && !sized ? USER_WINDOW : undefined,
    fitsLimits: false,
    alwaysShort: false,
  };
}

function thresholdOf({ messages, bytes }: Amount): Amount {
  return { messages: Math.round(messages * REFILL_AT), bytes: Math.round(bytes * REFILL_AT) };
}

export function usesGroups({ group, min_pending, min_ack_pending }: PullRequestOptions): boolean {
  return [group, min_pending, min_ack_pending].some((value) => value !== undefined && value !== null);
}

function checkGroup(group: unknown, features: ServerFeatures): void {
  const { ok, min } = features.get(Feature.JS_PRIORITY_GROUPS);
  if (!ok) throw new InvalidArgumentError(`priority_groups require server ${min}`);
  if (group === undefined || group === "") throw new InvalidArgumentError("group name required");
  const illegal = typeof group === "string" && /[.*>/\\\s]/.exec(group);
  if (illegal) throw new jserrors.InvalidNameError(`group name ('${group}') cannot contain '${illegal[0]}'`);
  checkToken("group", group);
  if (group.length > 16) throw InvalidArgumentError.format("group", "must be 16 characters or less");
}
