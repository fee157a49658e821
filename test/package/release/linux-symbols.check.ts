// What each Linux prebuild asks of the system and offers to it, read from the ELF file.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { output } from "../../../scripts/lib/command.mjs";
import { CPUS, GLIBC_FLOOR, prebuildPath, TARGETS } from "../../../scripts/lib/targets.mjs";
import { debianRoot } from "../../../scripts/lib/tools.mjs";

const GLIBC = /^(lib(c|m|dl|pthread|rt)\.so\.\d|ld-linux-[\w-]+\.so\.\d)$/;
/** Node exports much more, such as OpenSSL and libuv, but Bun and Deno do not. */
const NODE_API = /^(napi|node_api)_/;

const readelf = (option: string, file: string) => output("readelf", ["--wide", option, file]);

function symbols(file: string) {
  const rows = readelf("--dyn-syms", file).matchAll(
    / (GLOBAL|WEAK) +\w+ +(?:\[.*\] +)?(\w+) ([^@\s]+)@*(\S*)/g,
  );
  const all = [...rows].map(([, binding, section, name, version]) => ({ binding, section, name, version }));
  return {
    exported: all.filter(({ section }) => section !== "UND").map(({ name }) => name),
    needed: all.filter(({ section, binding }) => section === "UND" && binding === "GLOBAL"),
  };
}

const fromNode = new Set(symbols(process.execPath).exported.filter((name) => NODE_API.test(name)));

describe.each(TARGETS.filter(({ libc }) => libc))("$name", (target) => {
  const file = prebuildPath(target);
  const beyondNode = () => symbols(file).needed.filter(({ name }) => !fromNode.has(name));

  test("is stripped, built for its processor, and binds its imports as it loads", () => {
    expect(readelf("--file-header", file)).toContain(target.arch === "x64" ? "X86-64" : "AArch64");
    expect(readelf("--sections", file)).not.toMatch(/\.symtab|\.debug/);
    expect(readelf("--dynamic", file)).toContain("BIND_NOW");
  });

  test("exports the N-API entry points alone", () => {
    expect(symbols(file).exported.sort()).toEqual([
      "napi_register_module_v1",
      "node_api_module_get_api_version_v1",
    ]);
  });

  test("needs no library but libc, whose memcpy it uses rather than Zig's slower one", () => {
    const libraries = [...readelf("--dynamic", file).matchAll(/\(NEEDED\).*\[(.*)\]/g)].map(
      ([, name]) => name,
    );
    expect(libraries).not.toEqual([]);
    for (const name of libraries) expect(name).toMatch(target.libc === "musl" ? /^libc\.so$/ : GLIBC);
    expect(beyondNode().map(({ name }) => name)).toContain("memcpy");
  });

  if (target.libc === "glibc") {
    test(`needs only symbols of Node-API and of glibc ${GLIBC_FLOOR}`, () => {
      const inFloor = (version: string) =>
        version.startsWith("GLIBC_2.") &&
        version.localeCompare(`GLIBC_${GLIBC_FLOOR}`, "en", { numeric: true }) <= 0;
      expect(beyondNode().filter(({ version }) => !inFloor(version))).toEqual([]);
    });
  } else {
    test("needs only symbols of Node-API and of musl", async () => {
      const musl = join(
        await debianRoot(target.arch, "musl"),
        `usr/lib/${CPUS[target.arch]}-linux-musl/libc.so`,
      );
      const { exported } = symbols(musl);
      expect(beyondNode().filter(({ name }) => !exported.includes(name))).toEqual([]);
    });
  }
});
