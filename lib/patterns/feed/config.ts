// What a stream's config and state say about the subjects that it stores and the messages that it removes.
import { DiscardPolicy, RetentionPolicy, type StreamConfig, type StreamInfo } from "@nats-io/jetstream";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { filtersOverlap, subjectMatches } from "../../util/subjects";

/** Whether every subject that matches `inner` matches `outer`. */
function covers(outer: string, inner: string): boolean {
  return subjectMatches(outer, inner) && (outer.endsWith(">") || !inner.endsWith(">"));
}

/** A filter that matches all that a transform's `dest` can give. */
function filterOf(dest: string): string {
  const tokens = dest.split(".");
  // These functions give any number of tokens.
  const open = tokens.findIndex((token) => /^\{\{\s*(split|slice)/i.test(token));
  if (open >= 0) tokens.splice(open, Infinity, ">");
  return tokens.map((token) => (/^(\{\{.*\}\}|\$\d+)$/.test(token) ? "*" : token)).join(".");
}

/** Whether the stream takes `subject` in, but stores all of it under other subjects. */
export function movesAway({ subject_transform }: StreamConfig, subject: string): boolean {
  const { src, dest } = subject_transform ?? {};
  return !!dest && covers(src || ">", subject) && !filtersOverlap(filterOf(dest), subject);
}

/** Whether a transform of the stream, of its sources or of its mirror gives any of `subject`. */
export function transformsInto(config: StreamConfig, subject: string): boolean {
  const origins = [config.mirror, ...(config.sources ?? [])];
  const transforms = [config.subject_transform, ...origins.flatMap((each) => each?.subject_transforms ?? [])];
  const gives = transforms.some((each) => each?.dest && filtersOverlap(filterOf(each.dest), subject));
  return gives && !movesAway(config, subject);
}

/** Whether a feed of `subject` gets every message of the stream. */
export function storesOnly(config: StreamConfig, subject: string): boolean {
  if (config.mirror || config.sources?.length) return false;
  const { src, dest } = config.subject_transform ?? {};
  // A stream with only sources has no `subjects`.
  const taken = (config.subjects as string[] | undefined) ?? [];
  const stored = dest ? [filterOf(dest), ...taken.filter((each) => !covers(src || ">", each))] : taken;
  return stored.every((each) => covers(subject, each));
}

/** Whether a message may be removed because a later one of its subject was stored. */
export function replacesValues({ max_msgs_per_subject, allow_rollup_hdrs }: StreamConfig): boolean {
  return max_msgs_per_subject > 0 || allow_rollup_hdrs;
}

/** Whether messages leave in normal use without a feed losing any: replaced, or acked by all who want them. */
export function removesRoutinely(config: StreamConfig): boolean {
  return replacesValues(config) || config.retention === RetentionPolicy.Interest;
}

/** Whether the stream may have dropped, from its old end, a message that came after this sequence and time. */
export function mayHaveDropped(info: StreamInfo, after: StoredAt, maxPayload: number): boolean {
  const { config, state } = info;
  if (state.first_seq <= after.sequence + 1) return false;
  const interest = config.retention === RetentionPolicy.Interest;
  // A replaced value leaves its successor, so an empty stream was purged or has expired.
  if (!removesRoutinely(config) || (state.messages === 0 && !interest)) return true;
  if (config.max_age > 0 && nanosOf(info.ts ?? state.last_ts) - after.time >= config.max_age) return true;
  if (config.discard === DiscardPolicy.New) return false;
  // Under interest retention, the feed's own reading has made room since.
  const isFull = (used: number, limit: number, slack: number): boolean =>
    limit > 0 && limit - used <= Math.min(limit / 2, interest ? Infinity : slack);
  return isFull(state.messages, config.max_msgs, 0) || isFull(state.bytes, config.max_bytes, maxPayload);
}
