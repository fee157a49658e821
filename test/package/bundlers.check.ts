// The recipes of docs/platforms.md.
import { cpSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { root } from "../../scripts/lib/command.mjs";
import { startServer } from "../support/index.js";
import {
  COMPILED,
  expectAllAcked,
  HOST_PREBUILD,
  INSTALLED,
  installedProject,
  packedFiles,
  Project,
  tool,
  toolFile,
} from "./project.js";

const requireTool = createRequire(toolFile("index.js"));
let project: Project;

beforeAll(async () => {
  project = await installedProject();
});

type Bundle = (entry: string, outfile: string, options?: { external?: boolean }) => Promise<unknown>;

const esbuild: Bundle = (entry, outfile, { external } = {}) => {
  const REQUIRE =
    "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";
  return project.run([
    ...[tool("esbuild"), entry, "--bundle", "--minify", "--platform=node", `--outfile=${outfile}`],
    ...(outfile.endsWith(".mjs") ? ["--format=esm", `--banner:js=${REQUIRE}`] : []),
    ...(external ? ["--external:nats-native"] : []),
  ]);
};

const webpack: Bundle = async (entry, outfile, { external } = {}) => {
  const stats = await promisify(requireTool("webpack"))({
    mode: "production",
    target: "node",
    context: project.dir,
    entry: `./${entry}`,
    output: { path: project.dir, filename: outfile },
    externalsType: "commonjs",
    externals: external ? ["nats-native"] : ["bufferutil", "utf-8-validate"],
  });
  expect(stats.toString("errors-warnings")).toBe("webpack compiled successfully");
};

describe.each([
  ["esbuild", esbuild, "commonjs.cjs", "app.cjs"],
  ["esbuild, as an ES module", esbuild, "esm.mjs", "app.mjs"],
  ["webpack", webpack, "commonjs.cjs", "app.cjs"],
])("bundled with %s", (_, bundle, entry, name) => {
  const outfile = `out/${name}`;

  test("runs with the package left external", async () => {
    await bundle(entry, outfile, { external: true });
    expect(await project.consume(["node", outfile])).toBe(project.path(INSTALLED, HOST_PREBUILD));
  });

  test("finds the installed package, and without one asks for prebuilds/ beside it", async () => {
    await bundle(entry, outfile);
    expect(await project.consume(["node", outfile])).toBe(project.path(INSTALLED, HOST_PREBUILD));

    const deployed = new Project();
    renameSync(project.path(outfile), deployed.path(name));
    // Node's own report would begin with the whole minified line.
    const report =
      'data:text/javascript,process.on("uncaughtException", ({ message }) => console.error(message))';
    const { stderr } = await deployed.attempt(["node", "--import", report, name], {
      NATS_URL: (await startServer()).url,
    });
    expect(stderr).toMatch(/^Mark nats-native as external.*prebuilds into the directory of the bundle/m);

    cpSync(project.path(INSTALLED, "prebuilds"), deployed.path("prebuilds"), { recursive: true });
    expect(await deployed.consume(["node", name])).toBe(deployed.path(HOST_PREBUILD));
  });
});

test("a bundle passes over another addon in its directory, and leaves LIBC unset", async () => {
  const own = await installedProject();
  own.write("out/build/Release/other.node", "");
  own.write("libc.cjs", 'require("nats-native").liveObjects(); console.log("LIBC" in process.env);');
  await own.run([tool("esbuild"), "libc.cjs", "--bundle", "--platform=node", "--outfile=out/app.cjs"]);
  expect(await own.run(["node", "out/app.cjs"])).toMatch(/^false/);
});

describe("one executable, with prebuilds/ beside it", () => {
  async function runDeployed(executable: string) {
    const deployed = new Project();
    renameSync(project.path(executable), deployed.path("service"));
    cpSync(project.path(INSTALLED, "prebuilds"), deployed.path("prebuilds"), { recursive: true });
    const server = await startServer();
    const { status, stderr } = await deployed.attempt([deployed.path("service")], { NATS_URL: server.url });
    expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
    await expectAllAcked(server, 1);
  }

  test("from Bun", async () => {
    const bun = toolFile("@oven/bun-linux-x64/bin/bun");
    await project.run([bun, "build", "--compile", "commonjs.cjs", "--outfile=from-bun"]);
    await runDeployed("from-bun");
  });

  test("from Node", async () => {
    await esbuild("commonjs.cjs", "sea.cjs");
    const config = { main: "sea.cjs", output: "sea.blob", disableExperimentalSEAWarning: true };
    project.write("sea.json", JSON.stringify(config));
    await project.run(["node", "--experimental-sea-config", "sea.json"]);
    cpSync(process.execPath, project.path("from-node"));
    const fuse = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";
    await project.run([tool("postject"), "from-node", "NODE_SEA_BLOB", "sea.blob", "--sentinel-fuse", fuse]);
    await runDeployed("from-node");
  });
});

describe("traced by @vercel/nft", () => {
  /** A project with only the files that the tracer found. */
  async function deploy(source: Project, entry: string) {
    const { fileList } = await requireTool("@vercel/nft").nodeFileTrace([source.path(entry)], {
      base: source.dir,
    });
    const deployed = new Project();
    for (const path of fileList) cpSync(source.path(path), deployed.path(path));
    return { deployed, files: [...fileList] as string[] };
  }

  test.each(["commonjs.cjs", "esm.mjs"])(
    "%s runs, and has every system's prebuild but no source",
    async (entry) => {
      const { deployed, files } = await deploy(project, entry);
      expect(await deployed.consume(["node", entry])).toBe(deployed.path(INSTALLED, HOST_PREBUILD));
      const wanted = packedFiles().filter((path) => path.endsWith(".node") || path === "package.json");
      const own = files.filter((path) => path.startsWith(`${INSTALLED}/`) && !path.includes("/dist/"));
      expect(own.sort()).toEqual(wanted.map((path) => `${INSTALLED}/${path}`).sort());
    },
  );

  test("an addon that was compiled in place goes along", async () => {
    const source = await installedProject();
    rmSync(source.path(INSTALLED, "prebuilds"), { recursive: true });
    mkdirSync(dirname(source.path(COMPILED)), { recursive: true });
    cpSync(join(root, "build/Release/nats_native.node"), source.path(COMPILED));
    const { deployed } = await deploy(source, "commonjs.cjs");
    expect(await deployed.consume(["node", "commonjs.cjs"])).toBe(deployed.path(COMPILED));
  });
});
