// The one list of sources, defines and include directories. binding.gyp and native/CMakeLists.txt
// both read it through print-build-inputs.mjs.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { listFiles } from "./source-tree.mjs";

const require = createRequire(import.meta.url);
const root = fileURLToPath(new URL("..", import.meta.url));

/** @type {Record<string, string[] | undefined>} */
const OS_DEFINES = { mac: ["DARWIN"], win: ["_CRT_SECURE_NO_WARNINGS=", "WIN32_LEAN_AND_MEAN=", "NOMINMAX"] };

/**
 * @param {string} dir
 * @param {RegExp} pattern Tested against the path below `dir`.
 */
function sources(dir, pattern) {
  return listFiles(join(root, dir))
    .filter((path) => pattern.test(path))
    .map((path) => `${dir}/${path}`);
}

/**
 * Paths are relative to the package's directory.
 * @param {string} os The target, by gyp's names: "linux", "mac" or "win".
 * @returns {Record<string, string[]>}
 */
export function buildInputs(os) {
  const platformDir = os === "win" ? "win" : "unix";
  const addonApi = dirname(require.resolve("node-addon-api/package.json"));
  return {
    cnats_sources: sources("deps/cnats/src", new RegExp(`^(glib/|${platformDir}/)?[^/]+\\.c$`)),
    addon_sources: sources("native", /^(?!test\/).*\.cc$/),
    // The addon gets these as well: they decide the layout of the private structs that it reads.
    cnats_defines: [
      "NATS_STATIC",
      "NATS_HAS_TLS",
      "NATS_USE_OPENSSL_1_1", // Without it: TLS 1.2 only, and no SNI.
      "NATS_FORCE_HOST_VERIFICATION", // Without it host names go unchecked.
      "_REENTRANT",
      ...(OS_DEFINES[os] ?? ["LINUX", "_GNU_SOURCE"]),
    ],
    addon_defines: [
      `NATS_NATIVE_VERSION=${require("../package.json").version}`,
      "NAPI_VERSION=8",
      "NAPI_CPP_EXCEPTIONS",
      // macOS would take the type of Napi::Error from another addon that exports it, and no catch would match.
      "NAPI_CPP_CUSTOM_NAMESPACE=for_nats_native",
      "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS",
      // Not imported from node.exe: native/host/node_api.cc defines them.
      ...(os === "win" ? ["NAPI_EXTERN="] : []),
    ],
    cnats_includes: ["deps/cnats/src"],
    addon_includes: ["native", relative(root, addonApi).replaceAll(sep, "/")],
  };
}

/** The directory whose include/node holds Node's headers, if they are on this machine. */
export function localNodeDir() {
  if (process.env.npm_config_nodedir) return process.env.npm_config_nodedir;
  const prefix = dirname(dirname(process.execPath));
  const complete = ["node_api.h", "common.gypi"].every((name) =>
    existsSync(join(prefix, "include/node", name)),
  );
  return complete ? prefix : undefined;
}
