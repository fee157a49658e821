import { onTestFinished, TestRunner } from "vitest";
import { reservePort } from "../../scripts/lib/ports.mjs";
import { temporaryDirectory } from "../../scripts/lib/reaper.mjs";

const afterFile: (() => unknown)[] = [];

/** Runs `action` when the current test ends or, outside a test, when the file does. Last in, first out. */
export function cleanup(action: () => unknown): void {
  if (TestRunner.getCurrentTest()) onTestFinished(async () => void (await action()));
  else afterFile.push(action);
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
