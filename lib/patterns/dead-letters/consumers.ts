import type { ConsumerInfo, StreamConfig } from "@nats-io/jetstream";
import { subjectMatches } from "../../util/subjects";

/** All of a stream's consumers. `request` asks the JetStream API. */
export async function consumersOf(
  stream: string,
  request: <T>(path: string, body: object) => Promise<T>,
): Promise<ConsumerInfo[]> {
  const all: ConsumerInfo[] = [];
  for (;;) {
    const page = await request<{ total: number; consumers: ConsumerInfo[] | null }>(
      `CONSUMER.LIST.${stream}`,
      { offset: all.length },
    );
    all.push(...(page.consumers ?? []));
    if (all.length >= page.total || !page.consumers?.length) return all;
  }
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
