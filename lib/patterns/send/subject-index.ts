import { tokensMatch } from "../../util/subjects";

/** Which stream takes a subject in, going by the subjects that each stream had when it was last looked up. */
export class SubjectIndex {
  /** Counts the changes. */
  version = 0;
  private readonly byStream = new Map<string, string[]>();
  /** By the tokens of a stream's subject that precede its first wildcard. */
  private readonly byPrefix = new Map<string, { tokens: string[]; stream: string }[]>();

  streamOf(subject: string): string | undefined {
    if (this.byPrefix.size === 0) return undefined;
    for (let end = 0; end >= 0; end = end === subject.length ? -1 : endOfToken(subject, end + 1)) {
      for (const { tokens, stream } of this.byPrefix.get(subject.slice(0, end)) ?? []) {
        if (tokensMatch(tokens, subject.split("."))) return stream;
      }
    }
    return undefined;
  }

  set(stream: string, subjects: string[]): void {
    const before = this.byStream.get(stream) ?? [];
    if (before.join(" ") === subjects.join(" ")) return;
    this.version++;
    if (subjects.length > 0) this.byStream.set(stream, subjects);
    else this.byStream.delete(stream);
    for (const prefix of before.map(prefixOf)) {
      const others = this.byPrefix.get(prefix)?.filter((entry) => entry.stream !== stream);
      if (others?.length) this.byPrefix.set(prefix, others);
      else this.byPrefix.delete(prefix);
    }
    for (const subject of subjects) {
      const prefix = prefixOf(subject);
      // First, since an entry that overlaps this one is out of date.
      this.byPrefix.set(prefix, [
        { tokens: subject.split("."), stream },
        ...(this.byPrefix.get(prefix) ?? []),
      ]);
    }
  }
}

function prefixOf(subject: string): string {
  return subject.replace(/(^|\.)[*>](\..*|$)/, "");
}

function endOfToken(subject: string, from: number): number {
  const dot = subject.indexOf(".", from);
  return dot < 0 ? subject.length : dot;
}
