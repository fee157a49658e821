// Zig as the C and C++ compiler. It links its C++ library statically, and against any glibc or musl.
import { join, resolve } from "node:path";
import { SetupError } from "../../deps/download.mjs";
import { output, root, run } from "./command.mjs";
import { condaPrefix } from "./tools.mjs";

/** The files of Zig's compiler_rt for the `long double` arithmetic of cnats, which arm64 does in software. */
const SOFT_FLOAT = ["divtf3", "fixtfdi", "fixtfsi", "fixunstfdi", "floatunditf", "getf2", "multf3"];

/** The path of the program. `ZIG` names one that is already installed. */
export async function zig() {
  return process.env.ZIG ?? join(await condaPrefix("zig=0.15.2"), "bin", "zig");
}

/**
 * @param {string} program
 * @param {string} triple
 * @param {string} dir
 * @returns {string[]} The paths of the objects.
 */
function compileSoftFloat(program, triple, dir) {
  const library = /\.lib_dir = "(.*)"/.exec(output(program, ["env"]))?.[1];
  if (!library) throw new SetupError(`Cannot find the library of ${program}. Is it Zig 0.15?`);
  return SOFT_FLOAT.map((name) => {
    const source = resolve(root, library, "compiler_rt", `${name}.zig`);
    run(program, ["build-obj", source, "-target", triple, "-OReleaseFast", "-fPIC", "-fstrip"], { cwd: dir });
    return join(dir, `${name}.o`);
  });
}

/**
 * The environment that makes node-gyp build for a target.
 * @param {string} triple
 * @param {string} dir For files that the link needs.
 */
export async function zigToolchain(triple, dir) {
  const program = await zig();
  // compiler_rt links whole or not at all, and its byte-by-byte memset and memcmp would displace libc's.
  const runtime = triple.startsWith("aarch64") ? compileSoftFloat(program, triple, dir) : [];
  return {
    CC: `"${program}" cc -target ${triple} -g0`,
    CXX: `"${program}" c++ -target ${triple} -g0`,
    AR: `"${program}" ar`,
    // The linker strips, since this machine's strip knows only its own architecture.
    LDFLAGS: ["-s", "-rtlib=none", ...runtime.map((path) => `"${path}"`)].join(" "),
  };
}
