// The systems that get a prebuilt addon, and where each one's goes.
import { join } from "node:path";
import { root } from "./command.mjs";

export const GLIBC_FLOOR = "2.28";

/**
 * @typedef {object} Target
 * @property {string} name
 * @property {string} platform
 * @property {"x64" | "arm64"} arch
 * @property {"glibc" | "musl"} [libc]
 * @property {string} [triple] Zig's name for it. Without one, the system's own compiler builds it.
 */

/** @type {Target[]} */
export const TARGETS = [
  linux("x64", "glibc"),
  linux("x64", "musl"),
  linux("arm64", "glibc"),
  linux("arm64", "musl"),
  { name: "darwin-x64", platform: "darwin", arch: "x64" },
  { name: "darwin-arm64", platform: "darwin", arch: "arm64" },
  { name: "win32-x64", platform: "win32", arch: "x64" },
];

/**
 * @param {"x64" | "arm64"} arch
 * @param {"glibc" | "musl"} libc
 * @returns {Target}
 */
function linux(arch, libc) {
  const triple = `${arch === "x64" ? "x86_64" : "aarch64"}-linux-${libc === "musl" ? "musl" : `gnu.${GLIBC_FLOOR}`}`;
  return { name: `linux-${arch}-${libc}`, platform: "linux", arch, libc, triple };
}

/** @param {Target} target */
export function prebuildPath({ platform, arch, libc }) {
  return join(root, "prebuilds", `${platform}-${arch}`, `nats-native${libc ? `.${libc}` : ""}.node`);
}
