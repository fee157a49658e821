import type { ConsumerConfig, StreamConfig, SubjectTransformConfig } from "@nats-io/jetstream";
import { filtersOverlap } from "../../util/subjects";
import { StreamConfigError } from "../errors";

const PARTITION = /^\{\{\s*[pP]artition\s*\(\s*(\d+)\s*[,)]/;
/** A token of a transform's `dest` that the server replaces. */
const MAPPED = /^(\{\{.*\}\}|\$\d+)$/;
/** The mapping functions that may give several tokens. */
const SPLITTING = /^\{\{\s*(split|slice)/i;

/** How a stream's transform sorts subjects into partitions. */
export class Partitions {
  private constructor(
    readonly count: number,
    /** The tokens of a filter for all partitions. */
    private readonly tokens: readonly string[],
    /** The index of the token that is the partition's number. */
    private readonly position: number,
  ) {}

  /** @throws StreamConfigError if the stream has no partitions that a consumer can filter by. */
  static of(config: StreamConfig): Partitions {
    const refuse = (problem: string): Error =>
      new StreamConfigError(config.name, "subject_transform", `${problem}. ${example(config)}`);
    const layouts = partitioningTransforms(config).map(({ dest }) => {
      const parts = dest.split(".");
      const position = parts.findIndex((token) => PARTITION.test(token));
      const count = Number(PARTITION.exec(parts[position])![1]);
      const split = parts.findIndex((token) => SPLITTING.test(token));
      if (count === 0 || (split >= 0 && split < position))
        throw refuse(`has the transform ${dest}, whose partitions a consumer cannot filter by`);
      const tokens = parts.map((token) => (MAPPED.test(token) ? "*" : token));
      return new Partitions(count, split < 0 ? tokens : [...tokens.slice(0, split), ">"], position);
    });
    if (layouts.length === 0) throw refuse("has no subject transform with partition(), which a group needs");
    if (new Set(layouts.map((layout) => JSON.stringify(layout))).size > 1)
      throw refuse("has transforms that partition in different ways, and a group needs one");
    return layouts[0];
  }

  filterOf(partition: number): string {
    return this.tokens.with(this.position, String(partition)).join(".");
  }

  /** Whether a consumer gets all of this partition, and nothing of another. */
  isSelectedBy(config: ConsumerConfig, partition: number): boolean {
    const wanted = this.filterOf(partition).split(".");
    const filters = filtersOf(config)
      .filter((filter) => filtersOverlap(filter, this.tokens.join(".")))
      .map((filter) => filter.split("."));
    const covers = (filter: string[]): boolean =>
      filter.every(
        (token, at) => token === wanted[at] || token === ">" || (token === "*" && wanted[at] !== ">"),
      );
    return filters.some(covers) && filters.every((filter) => filter[this.position] === String(partition));
  }
}

export function filtersOf({ filter_subject, filter_subjects }: ConsumerConfig): string[] {
  return filter_subjects?.length ? filter_subjects : [filter_subject || ">"];
}

/** The stream's partitioning as text, which changes whenever a key may move to another partition. */
export function describePartitioning(config: StreamConfig): string {
  const rules = partitioningTransforms(config).map(
    ({ src, dest }) => `${src || ">"} -> ${dest.replace(/\s/g, "")}`,
  );
  return [...new Set(rules)].sort().join(", ") || "none";
}

/** The stream's own transform comes last, so it decides. Without one, a mirror's or the sources' transforms do. */
function partitioningTransforms({
  subject_transform,
  mirror,
  sources,
}: StreamConfig): SubjectTransformConfig[] {
  const partitions = ({ dest }: SubjectTransformConfig): boolean =>
    dest?.split(".").some((token) => PARTITION.test(token));
  if (subject_transform && partitions(subject_transform)) return [subject_transform];
  return [mirror, ...(sources ?? [])]
    .flatMap((source) => source?.subject_transforms ?? [])
    .filter(partitions);
}

/** A transform that works for the stream's first subject with a `*`, which is taken for the key. */
function example({ subjects = [] }: StreamConfig): string {
  const keyed = subjects.find((subject) => subject.split(".").includes("*"));
  const src = keyed ?? subjects.find((subject) => subject.endsWith(">"))?.replace(/>$/, "*") ?? "orders.*";
  let wildcards = 0;
  const rest = src.split(".").map((token) => (token === "*" ? `{{wildcard(${++wildcards})}}` : token));
  const dest = ["{{partition(16,1)}}", ...rest].join(".");
  return (
    `For 16 partitions by the first * of ${src}, give the stream ` +
    `subject_transform: { src: ${JSON.stringify(src)}, dest: ${JSON.stringify(dest)} }`
  );
}
