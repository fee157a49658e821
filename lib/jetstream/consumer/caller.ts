// Tells whether a call comes from the function that runs a `for await` loop, by V8's stack traces. They include the
// async functions that await the call, and cost nothing for each message, as AsyncLocalStorage would.

type Callee = (...given: never[]) => unknown;

/** Identifies each function on the way to `callee`, nearest first. Empty where the runtime cannot tell. */
export function callersOf(callee: Callee): string[] {
  const trace: { stack?: unknown } = {};
  const format: unknown = Reflect.get(Error, "prepareStackTrace");
  Reflect.set(Error, "prepareStackTrace", (_: Error, sites: NodeJS.CallSite[]) => sites);
  Error.captureStackTrace(trace, callee);
  const { stack } = trace;
  Reflect.set(Error, "prepareStackTrace", format);
  const sites = Array.isArray(stack) ? (stack as Partial<NodeJS.CallSite>[]) : [];
  return sites.flatMap((site) => {
    const line = site.getEnclosingLineNumber?.();
    return line ? `${site.getFileName?.()}:${line}:${site.getEnclosingColumnNumber?.()}` : [];
  });
}
