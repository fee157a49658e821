import type { ConsumerInfo, StreamConfig } from "@nats-io/jetstream";
import { apiRequest, type JetStreamContext } from "../../client/jetstream/api";
import { subjectMatches } from "../../util/subjects";

export interface ConsumerList {
  consumers: ConsumerInfo[];
  /** The names of the consumers that did not answer, as when their node is down. Their filters are unknown. */
  missing: string[];
}

interface ConsumerPage {
  total: number;
  limit: number;
  consumers: ConsumerInfo[] | null;
  missing?: string[];
}

/** The server waits up to 4 s for a consumer on a dead node before it answers. */
const MIN_TIMEOUT_MS = 5000;

/** All of a stream's consumers. */
export async function consumersOf(context: JetStreamContext, stream: string): Promise<ConsumerList> {
  const list: ConsumerList = { consumers: [], missing: [] };
  const timeout = Math.max(context.timeout, MIN_TIMEOUT_MS);
  for (let offset = 0, total = 1; offset < total;) {
    const page = await apiRequest<ConsumerPage>(context, `CONSUMER.LIST.${stream}`, { offset }, timeout);
    // A missing consumer whose node was stopped gracefully is also listed, without a name or a config.
    list.consumers.push(...(page.consumers ?? []).filter(({ name }) => name));
    list.missing.push(...(page.missing ?? []));
    [offset, total] = [offset + page.limit, page.total];
  }
  return list;
}

/** Whether a consumer gets what is published to `subject`. Nothing, if that depends on the stream's transform. */
export function receives(
  { config }: ConsumerInfo,
  { subject_transform }: StreamConfig,
  subject: string,
): boolean | undefined {
  const filters = config.filter_subjects?.length ? config.filter_subjects : [config.filter_subject || ">"];
  if (filters.includes(">")) return true;
  if (subject_transform?.dest && subjectMatches(subject_transform.src || ">", subject)) return undefined;
  return filters.some((filter) => subjectMatches(filter, subject));
}
