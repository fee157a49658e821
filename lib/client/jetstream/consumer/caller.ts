// Tells which functions a call comes from, by V8's stack traces. They include the async functions that await the
// call, and cost nothing for each message, as AsyncLocalStorage would.

type Callee = (...given: never[]) => unknown;

const MAX_FRAMES = 100;

/** The functions on the way to `callee`, nearest first. Empty where the runtime cannot tell. */
export function callersOf(callee: Callee): { name: string | null | undefined; place: string }[] {
  const trace: { stack?: unknown } = {};
  const format: unknown = Reflect.get(Error, "prepareStackTrace");
  const { stackTraceLimit } = Error;
  Reflect.set(Error, "prepareStackTrace", (_: Error, sites: NodeJS.CallSite[]) => sites);
  Reflect.set(Error, "stackTraceLimit", MAX_FRAMES);
  Error.captureStackTrace(trace, callee);
  const { stack } = trace;
  Reflect.set(Error, "prepareStackTrace", format);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  const sites = Array.isArray(stack) ? (stack as Partial<NodeJS.CallSite>[]) : [];
  return sites.flatMap((site) => {
    const line = site.getEnclosingLineNumber?.();
    const place = `${site.getFileName?.()}:${line}:${site.getEnclosingColumnNumber?.()}`;
    return line ? { name: site.getFunctionName?.(), place } : [];
  });
}
