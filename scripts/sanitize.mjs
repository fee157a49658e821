// Usage: npm run test:asan [-- test files], or npm run test:tsan. Linux with gcc.
// Builds the addon and cnats with sanitizers, shows that planted faults are reported, then runs the tests that
// face the addon. Reports go to files, so that one from a child process or a killed worker counts as well.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { SetupError } from "../deps/download.mjs";
import { buildLib } from "./lib/build.mjs";
import { cmakeBuild } from "./lib/cmake.mjs";
import { main, root } from "./lib/command.mjs";
import { installPackages } from "./lib/packages.mjs";

/** @type {Record<string, { sanitize: string, runtime: string, planted: Record<string, string> } | undefined>} */
const MODES = {
  asan: {
    sanitize: "address,undefined",
    runtime: "libasan.so",
    planted: { "use-after-free": "heap-use-after-free", overflow: "integer overflow", leak: "Direct leak" },
  },
  tsan: { sanitize: "thread", runtime: "libtsan.so", planted: { race: "data race" } },
};

/** @param {string} name */
const gccLibrary = (name) => execFileSync("g++", [`-print-file-name=${name}`], { encoding: "utf8" }).trim();

/**
 * LeakSanitizer cannot see pointers in V8's heap, and Node leaves memory of its own behind. So a leak counts if
 * this project's code made the allocation other than through V8.
 * @param {string} report
 */
function isOwnLeak(report) {
  const own = report.search(/\/(native|cnats\/src)\/(?!node_modules)\S+\.(cc?|h):/);
  return report.includes("leak of") && own >= 0 && !report.slice(0, own).includes(" v8::");
}

/**
 * Reads and removes the reports.
 * @param {string} dir
 */
function takeReports(dir) {
  const texts = readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8"));
  for (const name of readdirSync(dir)) rmSync(join(dir, name));
  return texts.flatMap((text) => {
    if (/ERROR: AddressSanitizer|ThreadSanitizer|runtime error|fatal error/.test(text)) return [text];
    return text.split("\n\n").filter(isOwnLeak);
  });
}

await main(async () => {
  const [name, ...files] = process.argv.slice(2);
  const mode = MODES[name];
  if (!mode) throw new SetupError(`Expected asan or tsan, not ${name}.`);
  installPackages();
  buildLib();
  const { dir, addon } = await cmakeBuild({ sanitize: mode.sanitize });
  const reports = join(dir, "reports");
  rmSync(reports, { recursive: true, force: true });
  mkdirSync(reports);

  const log = `log_path=${join(reports, "report")}`;
  // The runtimes' guess at the size of a thread's dynamic TLS is now and then wrong, and they then crash.
  const noTlsGuess = "intercept_tls_get_addr=0";
  const probe = join(dirname(addon), "probe.node");
  const env = {
    ...process.env,
    NATS_NATIVE_ADDON: addon,
    SANITIZER_PROBE: probe,
    // The runtime looks for the C++ library's throw as it starts.
    SANITIZER_PRELOAD: `${gccLibrary(mode.runtime)} ${gccLibrary("libstdc++.so")}`,
    // Short stacks, since naming the frames of all that V8 holds would take longer than the tests.
    ASAN_OPTIONS: `${log}:detect_leaks=1:malloc_context_size=6:${noTlsGuess}`,
    LSAN_OPTIONS: "exitcode=0",
    UBSAN_OPTIONS: `${log}:print_stacktrace=1`,
    TSAN_OPTIONS: `${log}:ignore_noninstrumented_modules=1:atexit_sleep_ms=0:${noTlsGuess}`,
  };

  for (const [fault, expected] of Object.entries(mode.planted)) {
    const script = `require(${JSON.stringify(probe)}).plant("${fault}")`;
    const { stderr, status } = spawnSync(process.execPath, ["-e", script], {
      env: { ...env, LD_PRELOAD: env.SANITIZER_PRELOAD },
      encoding: "utf8",
    });
    // Beside ASan, gcc's UBSan ignores log_path: it prints, and ends the process, which fails a test.
    const seen = [...takeReports(reports), status === 0 ? "" : stderr];
    if (!seen.some((report) => report.includes(expected))) {
      throw new SetupError(`A planted ${fault} went unreported.\n${stderr}`);
    }
    console.log(`A planted ${fault} is reported.`);
  }

  const vitest = [
    "node_modules/vitest/vitest.mjs",
    "run",
    "--config",
    "test/binding/sanitize/vitest.config.mts",
  ];
  const { status } = spawnSync(process.execPath, [...vitest, ...files], { cwd: root, env, stdio: "inherit" });
  const found = takeReports(reports);
  for (const report of found) console.error(report);
  if (found.length > 0) throw new SetupError(`The sanitizers made ${found.length} reports.`);
  if (status !== 0) throw new SetupError("Tests failed under the sanitizers.");
});
