import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { addon } from "../../lib/binding/addon.js";
import { output, root } from "../../scripts/lib/command.mjs";

/** The functions that some object files call and do not define. */
const undefinedIn = (...args: string[]) => output("nm", ["-u", ...args]).match(/(?<= U )\w+$/gm) ?? [];

test("Node lends every OpenSSL function that the addon looks up", () => {
  expect(addon().hasNativeTls).toBe(true);
});

// The objects and not the addon, since the linker for Windows also wants what only unused code calls.
test.runIf(process.platform === "linux")(
  "nothing is imported from OpenSSL or libuv, which Bun and Deno lack",
  () => {
    const dir = join(root, "build/Release/obj.target");
    const objects = readdirSync(dir, { recursive: true, encoding: "utf8" }).filter((path) =>
      path.endsWith(".o"),
    );
    const called = undefinedIn(...objects.map((path) => join(dir, path)));
    const table = output("nm", ["--defined-only", join(dir, "nats_native/native/host/openssl.o")]);
    expect(called).toContain("SSL_read");

    const isOpenSsl = (name: string) => /^([A-Z][A-Z\d]+_|[id]2[dios]_|a2i_)/.test(name);
    const missing = called.filter((name) => isOpenSsl(name) && !table.includes(` ${name}\n`));
    expect([...new Set(missing)], "Add these to the table in native/host/openssl.cc").toEqual([]);
    const libuv = called.filter((name) => name.startsWith("uv_"));
    expect(libuv, "Look these up with FindHostFunction").toEqual([]);
  },
);
