import { AsyncLocalStorage } from "node:async_hooks";
import { onTestFinished, TestRunner } from "vitest";
import { reservePort } from "../../scripts/lib/ports.mjs";
import { temporaryDirectory } from "../../scripts/lib/reaper.mjs";

const afterFile: (() => unknown)[] = [];
const scopes = new AsyncLocalStorage<(() => unknown)[]>();

/** Runs `action` when the current test ends or, outside a test, when the file does. Last in, first out. */
export function cleanup(action: () => unknown): void {
  const scope = scopes.getStore();
  if (scope) scope.push(action);
  else if (TestRunner.getCurrentTest()) onTestFinished(async () => void (await action()));
  else afterFile.push(action);
}

/** Cleans up after `body` as soon as it ends. For concurrent tests, of which none is the current one. */
export async function scoped(body: () => Promise<void>): Promise<void> {
  const actions: (() => unknown)[] = [];
  try {
    await scopes.run(actions, body);
  } finally {
    for (const action of actions.reverse()) await action();
  }
}

/** Runs what was registered outside a test. */
export async function cleanUpFile(): Promise<void> {
  for (const action of afterFile.splice(0).reverse()) await action();
}

/** An empty directory. */
export function tempDir(): string {
  const { path, remove } = temporaryDirectory();
  cleanup(remove);
  return path;
}

/** A loopback port that nothing listens on, and that no other test will take. */
export async function unusedPort(): Promise<number> {
  const { port, release } = await reservePort();
  cleanup(release);
  return port;
}
