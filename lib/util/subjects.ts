/** Whether a filter, which may have the wildcards `*` and `>`, matches a literal subject. Both come as tokens. */
export function tokensMatch(filter: readonly string[], subject: readonly string[]): boolean {
  const fits = filter.at(-1) === ">" ? subject.length >= filter.length : subject.length === filter.length;
  return fits && filter.every((token, at) => token === subject[at] || token === "*" || token === ">");
}

export function subjectMatches(filter: string, subject: string): boolean {
  return tokensMatch(filter.split("."), subject.split("."));
}
