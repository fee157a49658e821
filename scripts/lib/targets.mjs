// The systems that get a prebuilt addon, and where each one's goes.
import { join } from "node:path";
import { root } from "./command.mjs";

export const GLIBC_FLOOR = "2.28";
export const MACOS_FLOOR = "11.0";

/**
 * @typedef {object} Target
 * @property {string} name
 * @property {"linux" | "darwin" | "win32"} platform
 * @property {"linux" | "mac" | "win"} os gyp's name for the platform.
 * @property {"x64" | "arm64"} arch
 * @property {"glibc" | "musl"} [libc]
 * @property {string} triple Zig's name for it.
 */

/** @type {(Pick<Target, "platform" | "os" | "libc"> & { system: string })[]} */
const SYSTEMS = [
  { platform: "linux", os: "linux", libc: "glibc", system: `linux-gnu.${GLIBC_FLOOR}` },
  { platform: "linux", os: "linux", libc: "musl", system: "linux-musl" },
  { platform: "darwin", os: "mac", system: `macos.${MACOS_FLOOR}` },
  { platform: "win32", os: "win", system: "windows-gnu" },
];

export const CPUS = { x64: "x86_64", arm64: "aarch64" };

/** @type {Target[]} */
export const TARGETS = SYSTEMS.flatMap(({ system, ...rest }) =>
  /** @type {const} */ (["x64", "arm64"]).map((arch) => ({
    ...rest,
    arch,
    name: [rest.platform, arch, rest.libc].filter(Boolean).join("-"),
    triple: `${CPUS[arch]}-${system}`,
  })),
);

/**
 * Relative to the package's directory.
 * @param {Pick<Target, "platform" | "arch" | "libc">} target
 */
export function prebuildFile({ platform, arch, libc }) {
  return `prebuilds/${platform}-${arch}/nats-native${libc ? `.${libc}` : ""}.node`;
}

/** @param {Target} target */
export function prebuildPath(target) {
  return join(root, prebuildFile(target));
}
