import { createRequire } from "node:module";
import { afterAll } from "vitest";

// Servers run without the sanitizer's runtime. The fixtures of test/binding ask for it again.
delete process.env.LD_PRELOAD;

afterAll(() => createRequire(import.meta.url)(process.env.SANITIZER_PROBE!).checkLeaks());
