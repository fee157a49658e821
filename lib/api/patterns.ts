// Each pattern is loaded when its method is first called. `require` keeps that call synchronous, so that messages
// still leave in the order of the calls, and bundlers and file tracers follow its literal path.
/* eslint-disable @typescript-eslint/no-require-imports */

function lazy<T>(load: () => T): () => T {
  let loaded: T | undefined;
  return () => (loaded ??= load());
}

export const deadLetters = lazy(
  () => require("../patterns/dead-letters/redrive") as typeof import("../patterns/dead-letters/redrive"),
);
export const dedupe = lazy(
  () => require("../patterns/dedupe/consume") as typeof import("../patterns/dedupe/consume"),
);
export const feed = lazy(() => require("../patterns/feed/feed") as typeof import("../patterns/feed/feed"));
export const group = lazy(() => require("../patterns/group/join") as typeof import("../patterns/group/join"));
export const receiver = lazy(
  () => require("../patterns/worker/receiver/open") as typeof import("../patterns/worker/receiver/open"),
);
export const send = lazy(() => require("../patterns/send/send") as typeof import("../patterns/send/send"));
export const worker = lazy(
  () => require("../patterns/worker/worker") as typeof import("../patterns/worker/worker"),
);
