/** Whether a filter, which may have the wildcards `*` and `>`, matches a literal subject. Both come as tokens. */
export function tokensMatch(filter: readonly string[], subject: readonly string[]): boolean {
  const fits = filter.at(-1) === ">" ? subject.length >= filter.length : subject.length === filter.length;
  return fits && filter.every((token, at) => token === subject[at] || token === "*" || token === ">");
}

export function subjectMatches(filter: string, subject: string): boolean {
  return tokensMatch(filter.split("."), subject.split("."));
}

/** Whether any subject matches both filters. */
export function filtersOverlap(a: string, b: string): boolean {
  const [left, right] = [a.split("."), b.split(".")];
  for (const [at, token] of left.entries()) {
    const other = right.at(at);
    if (other !== undefined && (token === ">" || other === ">")) return true;
    if (other === undefined || (token !== other && token !== "*" && other !== "*")) return false;
  }
  return left.length === right.length;
}
