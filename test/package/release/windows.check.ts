// The Windows prebuilds: both are read, and the one for x64 is run in a real node.exe under wine.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../deps/download.mjs";
import { output, root, run } from "../../../scripts/lib/command.mjs";
import { CHANNELS } from "../../../scripts/lib/obtain-nats-server.mjs";
import { prebuildPath, TARGETS } from "../../../scripts/lib/targets.mjs";
import { foreignCondaPackage, installed } from "../../../scripts/lib/tools.mjs";
import { zig } from "../../../scripts/lib/zig.mjs";
import { serveFiles, serverRelease, tarball } from "../../setup/downloads.js";
import { tempDir } from "../../support/index.js";
import { hostChecks } from "../hosts.js";
import { Project } from "../project.js";

describe.each(TARGETS.filter(({ os }) => os === "win"))("$name", (target) => {
  const read = (option: string) => output("llvm-readobj-14", [option, prebuildPath(target)]);
  const names = (option: string) => read(option).match(/(?<= Name: ).*/g) ?? [];

  test("is built for its processor, and may be loaded at any address", () => {
    const header = read("--file-header");
    expect(header).toContain(`IMAGE_FILE_MACHINE_${target.arch === "x64" ? "AMD64" : "ARM64"}`);
    expect(header).toContain("DYNAMIC_BASE");
  });

  test("exports the N-API entry points alone", () => {
    expect(names("--coff-exports")).toEqual([
      "napi_register_module_v1",
      "node_api_module_get_api_version_v1",
    ]);
  });

  test("imports only from libraries that come with Windows 10", () => {
    const libraries = names("--coff-imports");
    expect(libraries).not.toEqual([]);
    for (const name of libraries) expect(name).toMatch(/^(kernel32|ws2_32|api-ms-win-crt-[\w-]+)\.dll$/i);
  });
});

/** The command that runs a Windows program. */
async function wine(): Promise<string[]> {
  // The overrides keep wine from offering to download .NET and a browser.
  const within = (dir: string) => [
    `WINEPREFIX=${dir}`,
    "WINEDEBUG=-all",
    "WINEDLLOVERRIDES=mscoree=;mshtml=",
  ];
  const prefix = await installed(output("wine", ["--version"]).trim(), (dir) => {
    run("env", [...within(dir), "wine", "winecfg", "-v", "win10"], { stdio: "ignore" });
  });
  // Node fails there when its standard streams are Unix pipes.
  const throughFiles =
    'wine "$@" </dev/null >"$0/out" 2>"$0/err"; s=$?; cat "$0/out"; cat "$0/err" >&2; exit $s';
  return ["env", ...within(prefix), "sh", "-c", throughFiles, tempDir()];
}

const check = hostChecks();

describe.each([
  [20, "node.exe"],
  [22, "My Service.exe"],
])("under wine, Node %i as %s", (major, name) => {
  check(async () => {
    const program = join(tempDir(), name);
    cpSync(join(await foreignCondaPackage("win-64", `nodejs=${major}`), "node.exe"), program);
    return {
      command: [...(await wine()), program],
      prebuild: "prebuilds/win32-x64/nats-native.node",
      identity: ["[process.platform, parseInt(process.versions.node)]", ["win32", major]],
    };
  });
});

test("under wine, a clone obtains cnats and a nats-server from upstream", async () => {
  const project = new Project();
  const { release: version } = CHANNELS.newest;
  project.write("server.c", `int puts(const char*);\nint main(void) { puts("nats-server: v${version}"); }\n`);
  await project.run([
    await zig(),
    "cc",
    "-target",
    "x86_64-windows-gnu",
    "-O2",
    "-s",
    "server.c",
    "-o",
    "server.exe",
  ]);
  const program = readFileSync(project.path("server.exe"));
  const archive = tarball({ "src/win/a.c": "one\n" });
  const upstream = await serveFiles({
    ...serverRelease({ version, system: "windows-amd64", format: "zip", program }),
    "/cnats.tar.gz": archive,
  });
  const pin = { version: "1", sha256: sha256(archive), upstream: `${upstream.url}/cnats.tar.gz` };
  project.write("deps/cnats.json", JSON.stringify(pin));
  project.write("deps/patches/1.patch", "--- a/src/win/a.c\n+++ b/src/win/a.c\n@@ -1 +1 @@\n-one\n+two\n");
  project.write(
    "set-up.mjs",
    `import { obtainCnats } from "file:///Z:${root}/deps/obtain-cnats.mjs";
     import { obtainNatsServer } from "file:///Z:${root}/scripts/lib/obtain-nats-server.mjs";
     // Wine 8 lacks the keep-alive options that fetch sets.
     (await import("node:net")).Socket.prototype.setKeepAlive = function () { return this; };
     await obtainCnats({ root: process.cwd() });
     console.log(await obtainNatsServer({ cache: "cache", releases: "${upstream.url}" }));`,
  );
  const node = join(await foreignCondaPackage("win-64", "nodejs=20"), "node.exe");
  const printed = await project.run([...(await wine()), node, "set-up.mjs"], { NATS_SERVER_BIN: undefined });
  expect(printed.trim()).toBe(String.raw`cache\nats-server\newest\nats-server.exe`);
  expect(readFileSync(project.path("deps/cnats/src/win/a.c"), "utf8")).toBe("two\n");
});
