// The run that scripts/sanitize.mjs starts.
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import base from "../../../vitest.config.mjs";

export default defineConfig({
  ...base,
  root: fileURLToPath(new URL("../../..", import.meta.url)),
  test: {
    ...base.test,
    include: ["test/binding/*.test.ts", "test/client/jetstream/{message-acks,stored}.test.ts"],
    setupFiles: [...base.test!.setupFiles!, "test/binding/sanitize/setup-file.ts"],
    env: { LD_PRELOAD: process.env.SANITIZER_PRELOAD },
    maxWorkers: 2,
  },
});
