import { existsSync, readFileSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../deps/download.mjs";
import { obtainCnats } from "../../deps/obtain-cnats.mjs";
import { listFiles } from "../../deps/source-tree.mjs";
import { tempDir } from "../support/index.js";
import { hasApt, machine, serveFiles, sourceMirror, tarball, writeFiles } from "./downloads.js";

const archive = tarball({ "src/a.c": "one\ntwo\n", "src/b.c": "b\n", LICENSE: "terms", "doc/x": "" });
const impostor = tarball({ "src/a.c": "other\n" });

const change = (from, to, file = "src/a.c") =>
  `The reason.\n--- which may hold dashes\n\ndiff --git a/${file} b/${file}\n` +
  `--- a/${file}\n+++ b/${file}\n@@ -1,2 +1,2 @@\n one\n-${from}\n+${to}\n`;

async function project(upstreamArchive: Buffer | null = archive) {
  const upstream = await serveFiles(upstreamArchive ? { "/v1.tar.gz": upstreamArchive } : {});
  const pin = {
    version: "1.0.0",
    sha256: sha256(archive),
    debian: { suite: "trixie", source: "nats.c" },
    upstream: `${upstream.url}/v1.tar.gz`,
  };
  const root = writeFiles(tempDir(), { "deps/cnats.json": JSON.stringify(pin) });
  const dir = join(root, "deps/cnats");
  return {
    root,
    dir,
    upstream,
    obtain: (env: NodeJS.ProcessEnv = machine()) => obtainCnats({ root, env, log() {} }),
    patch: (name, text) => writeFiles(root, { [`deps/patches/${name}.patch`]: text }),
    source: () => readFileSync(join(dir, "src/a.c"), "utf8"),
  };
}

const localArchive = (data) => ({
  ...machine(),
  CNATS_ARCHIVE: join(writeFiles(tempDir(), { "c.tgz": data }), "c.tgz"),
});

describe("the cnats archive", () => {
  test("comes from CNATS_ARCHIVE first, and only its source and licence are kept", async () => {
    const { obtain, dir, upstream } = await project();
    await obtain(localArchive(archive));
    expect(listFiles(dir)).toEqual(["LICENSE", "src/a.c", "src/b.c", "stamp"]);
    expect(upstream.requests).toEqual([]);
  });

  test.runIf(hasApt)("comes from the machine's Debian mirror before upstream", async () => {
    const { obtain, source, upstream } = await project();
    await obtain(machine(await serveFiles(sourceMirror(archive))));
    expect(source()).toBe("one\ntwo\n");
    expect(upstream.requests).toEqual([]);
  });

  test("comes from upstream otherwise, once", async () => {
    const { obtain, source, upstream, dir } = await project();
    expect(await obtain()).toBe(true);
    expect(await obtain()).toBe(false);
    rmSync(dir, { recursive: true });
    expect(await obtain()).toBe(true);
    expect(source()).toBe("one\ntwo\n");
    expect(upstream.requests).toEqual(["/v1.tar.gz"]);
  });

  test("is downloaded again when the cached copy is damaged", async () => {
    const { obtain, source, root } = await project();
    writeFiles(root, { ".cache/cnats-1.0.0.tar.gz": archive.subarray(0, 20) });
    await obtain();
    expect(source()).toBe("one\ntwo\n");
  });

  test("is refused with both checksums when it is not the pinned one", async () => {
    const { obtain, dir, root } = await project(impostor);
    const sums = `expected SHA-256 ${sha256(archive)}, got ${sha256(impostor)}`;
    await expect(obtain(localArchive(impostor))).rejects.toThrow(new RegExp(`CNATS_ARCHIVE.*${sums}`));
    await expect(obtain()).rejects.toThrow(new RegExp(`v1.tar.gz: ${sums}`));
    expect([existsSync(dir), existsSync(join(root, ".cache"))]).toEqual([false, false]);
  });

  test.runIf(hasApt)("is not sought elsewhere after a wrong checksum from Debian", async () => {
    const { obtain, upstream } = await project();
    const mirror = await serveFiles(sourceMirror(impostor));
    await expect(obtain(machine(mirror))).rejects.toThrow(/Wrong checksum for Debian's/);
    expect(upstream.requests).toEqual([]);
  });

  test("cannot be had: the error gives each route's reason and what to do", async () => {
    const { obtain } = await project(null);
    await expect(obtain()).rejects.toThrow(/Debian's source package: .*apt.*HTTP 404.*Set CNATS_ARCHIVE/s);
    await expect(obtain({ CNATS_ARCHIVE: join(tempDir(), "absent") })).rejects.toThrow(
      /Cannot read CNATS_ARCHIVE/,
    );
  });
});

describe("patches", () => {
  test("apply in name order, and again when one changes or goes", async () => {
    const { obtain, patch, source, root, dir } = await project();
    patch("2", change("three", "four"));
    patch("1", change("two", "three"));
    await obtain();
    expect(source()).toBe("one\nfour\n");

    utimesSync(join(dir, "src/b.c"), 1, 1);
    patch("2", change("three", "five"));
    await obtain();
    expect(source()).toBe("one\nfive\n");
    expect(statSync(join(dir, "src/b.c")).mtimeMs).toBe(1000);

    rmSync(join(root, "deps/patches"), { recursive: true });
    await obtain();
    expect(source()).toBe("one\ntwo\n");
  });

  test("can add and delete files", async () => {
    const { obtain, patch, dir } = await project();
    await obtain();
    patch(
      "1",
      "--- /dev/null\n+++ b/src/c.c\n@@ -0,0 +1 @@\n+c\n--- a/src/b.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-b\n",
    );
    await obtain();
    expect(listFiles(join(dir, "src"))).toEqual(["a.c", "c.c"]);
    expect(readFileSync(join(dir, "src/c.c"), "utf8")).toBe("c\n");
  });

  test.each([
    ["its context does not match src/a.c", change("zwei", "drei")],
    ["src/z.c does not exist", change("two", "three", "src/z.c")],
    ["it holds no unified diff", "Only a reason.\n"],
  ])("stop the build, every time, when %s", async (why, text) => {
    const { obtain, patch, source } = await project();
    await obtain();
    patch("bad", text);
    await expect(obtain()).rejects.toThrow(`The patch bad.patch does not apply: ${why}.`);
    await expect(obtain()).rejects.toThrow("does not apply");
    expect(source()).toBe("one\ntwo\n");
  });
});
