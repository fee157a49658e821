// Zig as the C and C++ compiler. It builds for every target, and links its C++ library statically.
import { join, resolve } from "node:path";
import { SetupError } from "../../deps/download.mjs";
import { output, root, run } from "./command.mjs";
import { condaPrefix } from "./tools.mjs";

/** @typedef {import("./targets.mjs").Target} Target */

/** For the `long double` arithmetic of cnats, which Linux on arm64 does in software. */
const SOFT_FLOAT = ["divtf3", "fixtfdi", "fixtfsi", "fixunstfdi", "floatunditf", "getf2", "multf3"];

/** The path of the program. `ZIG` names one that is already installed. */
export async function zig() {
  return process.env.ZIG ?? join(await condaPrefix("zig=0.15.2"), "bin", "zig");
}

/**
 * The files of Zig's compiler_rt that a target needs.
 * @param {Target} target
 */
function runtimeFiles({ os, arch }) {
  if (os === "win") return ["stack_probe"];
  return os === "linux" && arch === "arm64" ? SOFT_FLOAT : [];
}

/**
 * Zig's C++ library exports `operator new` and `delete`, and its linker for macOS takes no list of exports. The
 * loader would then mix them with those of the process. These options compile them as private to the addon.
 */
const PRIVATE_NEW = [
  ...["-std=c++23", "-O2", "-g0", "-w", "-fvisibility=hidden", "-fvisibility-global-new-delete=force-hidden"],
  ...[
    "-D_LIBCPP_BUILDING_LIBRARY",
    "-DLIBCXX_BUILDING_LIBCXXABI",
    "-D_LIBCPP_WEAK=",
    "-D_LIBCPP_OVERRIDABLE_FUNC_VIS=",
  ],
];

/**
 * Compiles the parts of Zig's libraries that are linked by hand.
 * @param {string} program
 * @param {Target} target
 * @param {string} dir
 * @returns {string[]} The paths of the objects.
 */
function compileRuntime(program, target, dir) {
  const library = /\.lib_dir = "(.*)"/.exec(output(program, ["env"]))?.[1];
  if (!library) throw new SetupError(`Cannot find the library of ${program}. Is it Zig 0.15?`);
  if (target.os === "mac") {
    const object = join(dir, "new.o");
    const source = resolve(root, library, "libcxx/src/new.cpp");
    run(program, ["c++", "-target", target.triple, ...PRIVATE_NEW, "-c", source, "-o", object]);
    return [object];
  }
  return runtimeFiles(target).map((name) => {
    const source = resolve(root, library, "compiler_rt", `${name}.zig`);
    const object = join(dir, `${name}.o`);
    const options = ["-target", target.triple, "-OReleaseFast", "-fPIC", "-fstrip", `-femit-bin=${object}`];
    run(program, ["build-obj", source, ...options], { cwd: dir });
    return object;
  });
}

/**
 * The environment that makes node-gyp build for a target.
 * @param {Target} target
 * @param {string} dir For files that the link needs.
 */
export async function zigToolchain(target, dir) {
  const program = await zig();
  // compiler_rt links whole or not at all, and its byte-by-byte memset and memcmp would displace libc's.
  const runtime = compileRuntime(program, target, dir);
  return {
    GYP_DEFINES: `target_os=${target.os}`,
    CC: `"${program}" cc -target ${target.triple} -g0`,
    CXX: `"${program}" c++ -target ${target.triple} -g0`,
    AR: `"${program}" ar`,
    // The linker strips, since this machine's strip knows only its own system, and would break a signature.
    LDFLAGS: ["-s", "-rtlib=none", ...runtime.map((path) => `"${path}"`)].join(" "),
  };
}
