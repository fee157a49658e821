// The macOS prebuilds cannot be run here. This reads them, as installed, for what macOS checks at the load.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sha256 } from "../../../deps/download.mjs";
import { listFiles } from "../../../deps/source-tree.mjs";
import { output } from "../../../scripts/lib/command.mjs";
import { MACOS_FLOOR, prebuildFile, TARGETS } from "../../../scripts/lib/targets.mjs";
import { foreignCondaPackage } from "../../../scripts/lib/tools.mjs";
import { INSTALLED, installedProject } from "../project.js";

const project = await installedProject();
const read = (file: string, ...options: string[]) => output("llvm-objdump-14", ["--macho", ...options, file]);
const exportsOf = (file: string) => read(file, "--exports-trie").match(/(?<=^0x\w+ +)\S+/gm) ?? [];

/** The code directory of a signature: its flags, and a SHA-256 for each page of the bytes before the signature. */
function codeDirectory(signature: Buffer) {
  const directory = signature.subarray(signature.readUInt32BE(16));
  expect([signature.readUInt32BE(0), directory.readUInt32BE(0)]).toEqual([0xfade0cc0, 0xfade0c02]);
  const first = directory.readUInt32BE(16);
  return {
    adHoc: (directory.readUInt32BE(12) & 2) !== 0,
    hashes: directory.toString("hex", first, first + 32 * directory.readUInt32BE(28)).match(/.{64}/g),
    signedBytes: directory.readUInt32BE(32),
    pageSize: 2 ** directory[39],
  };
}

describe.each(TARGETS.filter(({ os }) => os === "mac"))("$name", (target) => {
  const file = project.path(INSTALLED, prebuildFile(target));

  test(`is built for its processor and macOS ${MACOS_FLOOR}, with the tables that exceptions need`, () => {
    const headers = read(file, "--private-headers");
    expect(headers).toMatch(target.arch === "x64" ? /MH_MAGIC_64 +X86_64/ : /MH_MAGIC_64 +ARM64/);
    expect(headers).toContain(`minos ${MACOS_FLOOR}`);
    expect(headers).toMatch(/__gcc_except_tab[^]*__unwind_info|__unwind_info[^]*__gcc_except_tab/);
  });

  test("exports the N-API entry points alone, and takes no C++ symbol from another library", () => {
    // Zig's linker always adds these two names for the file's own header.
    const names = exportsOf(file).filter((name) => name !== "___dso_handle" && name !== "__mh_dylib_header");
    expect(names.sort()).toEqual(["_napi_register_module_v1", "_node_api_module_get_api_version_v1"]);
    const replaceable = read(file, "--weak-bind").match(/__Z\w+/g) ?? [];
    expect(replaceable.filter((name) => !name.includes("nats_native"))).toEqual([]);
  });

  test("imports only what the linker found in libSystem, and N-API that a real Node exports", async () => {
    const node = await foreignCondaPackage(target.arch === "x64" ? "osx-64" : "osx-arm64", "nodejs=20");
    const binaries = listFiles(node).filter((path) => /^(bin\/node|lib\/libnode.*\.dylib)$/.test(path));
    const offered = new Set(binaries.flatMap((path) => exportsOf(join(node, path))));
    const imports = [...read(file, "--bind", "--lazy-bind").matchAll(/^__DATA.* (\S+) +(\S+)$/gm)];
    const fromHost = imports.filter(([, library]) => library !== "libSystem").map(([, , name]) => name);
    expect(fromHost).toContain("_napi_define_class");
    expect(fromHost.filter((name) => !name.startsWith("_napi_") || !offered.has(name))).toEqual([]);
  });

  // macOS on arm64 kills a process that maps unsigned or altered code.
  if (target.arch === "arm64") {
    test("has an ad-hoc signature that matches every page", () => {
      const bytes = readFileSync(file);
      const offset = Number(/LC_CODE_SIGNATURE[^]*?dataoff (\d+)/.exec(read(file, "--private-headers"))?.[1]);
      const { adHoc, hashes, signedBytes, pageSize } = codeDirectory(bytes.subarray(offset));
      expect({ adHoc, signedBytes }).toEqual({ adHoc: true, signedBytes: offset });
      const pages = Array.from({ length: Math.ceil(offset / pageSize) }, (_, page) =>
        sha256(bytes.subarray(page * pageSize, Math.min((page + 1) * pageSize, offset))),
      );
      expect(hashes).toEqual(pages);
    });
  }
});
