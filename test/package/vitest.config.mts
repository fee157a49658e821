// The checks of the packed tarball. They need prebuilds/ and the network, so `npm test` leaves them out.
// Those in release/ need all eight prebuilds, and the others only the one for this machine.
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/package/**/*.check.ts"],
    globalSetup: ["test/support/global-setup.ts", "test/package/global-setup.ts"],
    setupFiles: ["test/support/setup-file.ts"],
    pool: "forks",
    maxWorkers: 2,
    reporters: "verbose",
    // Some of them compile the addon.
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
