import { delimiter, join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../deps/download.mjs";
import { listFiles } from "../../deps/source-tree.mjs";
import { CHANNELS, obtainNatsServer, serverVersion } from "../../scripts/lib/obtain-nats-server.mjs";
import { tempDir } from "../support/index.js";
import { binaryMirror, hasApt, machine, serveFiles, serverRelease, writeFiles } from "./downloads.js";

const program = (version) => `#!/bin/sh\necho "nats-server: v${version}"\n`;
const installed = (version) => writeFiles(tempDir(), { "nats-server": program(version) });

const release = (version, system, format, publishedSum?) =>
  serverRelease({ version, system, format, program: Buffer.from(program(version)), publishedSum });

async function setting(files = {}, system = { platform: "linux", arch: "x64" }) {
  const upstream = await serveFiles(files);
  const cache = tempDir();
  const obtain = (env: NodeJS.ProcessEnv = machine(), channel?: "floor") =>
    obtainNatsServer({ channel, cache, env, system, releases: upstream.url, log() {} });
  return {
    upstream,
    cache,
    obtain,
    version: async (env?, channel?) => serverVersion(await obtain(env, channel)),
  };
}

// The stand-in servers are shell scripts.
describe.skipIf(process.platform === "win32")("nats-server", () => {
  test("is NATS_SERVER_BIN before any other", async () => {
    const { version } = await setting();
    const env = { NATS_SERVER_BIN: join(installed("2.10.1"), "nats-server"), PATH: installed("2.12.0") };
    expect(await version(env)).toBe("2.10.1");
  });

  test("is refused when NATS_SERVER_BIN is too old or does not run", async () => {
    const { obtain } = await setting();
    await expect(obtain({ NATS_SERVER_BIN: join(installed("2.9.10"), "nats-server") })).rejects.toThrow(
      /NATS_SERVER_BIN .* is version 2.9.10/,
    );
    await expect(obtain({ NATS_SERVER_BIN: join(tempDir(), "absent") })).rejects.toThrow(/does not run/);
  });

  test("is the first on PATH that has a fitting version", async () => {
    const { version } = await setting();
    const env = { PATH: ["2.9.10", "3.0.0", "2.10.3"].map(installed).join(delimiter) };
    expect(await version(env)).toBe("3.0.0");
    expect(await version(env, "floor")).toBe("2.10.3");
  });

  test.runIf(hasApt)("is Debian's newest, or trixie's for the floor", async () => {
    const { version, upstream } = await setting();
    const mirror = await serveFiles({
      ...binaryMirror("forky", program("2.14.0")),
      ...binaryMirror("trixie", program("2.10.5")),
    });
    expect(await version(machine(mirror))).toBe("2.14.0");
    expect(await version(machine(mirror), "floor")).toBe("2.10.5");
    expect(upstream.requests).toEqual([]);
  });

  test.runIf(hasApt)("is trixie's when the newest does not run here", async () => {
    const { version } = await setting();
    const mirror = await serveFiles({
      ...binaryMirror("forky", "#!/bin/sh\nexit 1\n"),
      ...binaryMirror("trixie", program("2.10.5")),
    });
    expect(await version(machine(mirror))).toBe("2.10.5");
  });

  test.runIf(hasApt)("is not taken from an unsigned mirror", async () => {
    const { obtain } = await setting();
    const mirror = await serveFiles(binaryMirror("trixie", program("2.10.5")));
    await expect(obtain(machine(mirror, { acceptUnsigned: false }), "floor")).rejects.toThrow(/not signed/);
  });

  test.each([
    ["linux", "x64", "linux-amd64", "tar.gz"],
    ["darwin", "arm64", "darwin-arm64", "tar.gz"],
    ["darwin", "x64", "darwin-amd64", "zip"],
    ["win32", "x64", "windows-amd64", "zip"],
    ["win32", "arm64", "windows-arm64", "zip"],
  ])(
    "is upstream's on %s %s with no program on PATH, downloaded once",
    async (platform, arch, name, format) => {
      const { version, upstream } = await setting(release(CHANNELS.newest.release, name, format), {
        platform,
        arch,
      });
      expect(await version({ PATH: tempDir() })).toBe(CHANNELS.newest.release);
      expect(await version({ PATH: tempDir() })).toBe(CHANNELS.newest.release);
      expect(upstream.requests).toHaveLength(2);
    },
  );

  test("is refused when it differs from upstream's published sum", async () => {
    const { obtain, cache } = await setting(
      release(CHANNELS.newest.release, "linux-amd64", "tar.gz", sha256("other")),
    );
    await expect(obtain()).rejects.toThrow(/Wrong checksum for .*nats-server-v/);
    expect(listFiles(cache)).toEqual([]);
  });

  test("cannot be had: the error gives each route's reason and what to do", async () => {
    const { obtain } = await setting();
    await expect(obtain()).rejects.toThrow(/forky: .*trixie: .*HTTP 404.*NATS_SERVER_BIN/s);
  });
});
