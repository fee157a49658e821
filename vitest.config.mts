import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

/** Node's `require` cannot load the TypeScript sources, so here the patterns are imported up front. */
const importPatterns = {
  name: "import-patterns",
  transform(source: string, file: string): string | undefined {
    if (!file.endsWith("/lib/api/patterns.ts")) return undefined;
    const imports: string[] = [];
    const body = source.replace(/require\(("[^"]+")\)/g, (_, path: string) => {
      imports.push(`import * as pattern${imports.length} from ${path};`);
      return `pattern${imports.length - 1}`;
    });
    return imports.join("") + body;
  },
};

export default defineConfig({
  plugins: [importPatterns],
  resolve: {
    alias: [{ find: /^nats-native$/, replacement: fileURLToPath(new URL("lib/index.ts", import.meta.url)) }],
  },
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    setupFiles: ["test/support/setup-file.ts"],
    // A process for each file, so that a native crash is put down to the file that caused it.
    pool: "forks",
    execArgv: ["--expose-gc"],
    // Tests stay on loopback, and each of their Node processes would parse this bundle as it starts.
    env: { NODE_EXTRA_CA_CERTS: "" },
    // Tests mostly wait on servers, so this may exceed the number of cores.
    maxWorkers: 6,
    maxConcurrency: 14,
    retry: 0,
    // Above the limits of the waiting helpers, whose errors say more.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
