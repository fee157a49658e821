// The package beside other copies of nats.js, and in their place under a framework.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { root } from "../../scripts/lib/command.mjs";
import { startServer, tempDir } from "../support/index.js";
import { HOST_PREBUILD, NPM_INSTALL, Project, tarball, tool } from "./project.js";
import { startRegistry } from "./registry.js";

const store = tempDir();
const INSTALL = {
  npm: [...NPM_INSTALL, "--ignore-scripts"],
  pnpm: [tool("pnpm"), "add", "--store-dir", store, "--ignore-scripts"],
};

describe.each(Object.keys(INSTALL))("with %s", (manager) => {
  test.each(["3.2", "3.3", "3.4", "3.5"])(
    "beside nats.js %s it throws the classes that it exports",
    async (version) => {
      const project = new Project();
      // 3.5 has no JetStream packages of its own.
      const kv = `@nats-io/kv@~${version === "3.5" ? "3.4" : version}.0`;
      await project.run([...INSTALL[manager], `@nats-io/transport-node@~${version}.0`, kv, "@types/node@20"]);
      await project.run([...INSTALL[manager], tarball]);
      const printed = await project.run(["node", "neighbours.cjs"], { NATS_URL: (await startServer()).url });
      expect(JSON.parse(printed)).toEqual({
        alone: {
          JetStreamApiError: true,
          StreamNotFoundError: true,
          JetStreamNotEnabled: true,
          RequestError: true,
        },
        beside: { RequestError: true, TimeoutError: true, value: "1" },
      });

      // As docs/migration.md says: the types of older packages need a cast.
      const older = version < "3.4";
      project.write(
        "kv.mts",
        `import { Kvm } from "@nats-io/kv";
       import { connect, jetstream } from "nats-native";
       new Kvm(jetstream(await connect())${older ? " as never" : ""});`,
      );
      const tsc = [
        "node",
        join(root, "node_modules/typescript/bin/tsc"),
        "kv.mts",
        "--noEmit",
        "--skipLibCheck",
      ];
      await project.run([
        ...tsc,
        "--strict",
        "--module",
        "nodenext",
        "--target",
        "es2022",
        "--types",
        "node",
      ]);
    },
  );
});

describe("the recipes of docs/migration.md", () => {
  const page = readFileSync(join(root, "docs/migration.md"), "utf8");
  const [alias, override] = [...page.matchAll(/```json\n([^`]+)```/g)].map(([, text]) => JSON.parse(text));
  const install = async (project: Project) =>
    project.run([
      "npm",
      "install",
      "--no-audit",
      "--no-fund",
      "--ignore-scripts",
      "--registry",
      await startRegistry(),
      "--cache",
      tempDir(),
    ]);

  test("an alias puts it under NestJS's own NATS transport", async () => {
    const { devDependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
    const nest = Object.entries(devDependencies).filter(([name]) =>
      /^(@nestjs|rxjs|reflect-metadata)/.test(name),
    );
    const project = new Project({ dependencies: { ...Object.fromEntries(nest), ...alias.dependencies } });
    await install(project);
    const server = await startServer();
    expect(JSON.parse(await project.run(["node", "nest.mjs"], { NATS_URL: server.url }))).toEqual({
      sum: 6,
      nativeConnections: 2,
    });
  });

  test("an override puts it under a framework that depends on nats.js, below the official JetStream client", async () => {
    const project = new Project({ dependencies: { framework: "file:framework-1.0.0.tgz" }, ...override });
    await project.run(["npm", "pack", join(root, "test/package/framework")]);
    await install(project);
    const program = 'require("./scenario.cjs").scenario(require("framework")).then(console.log)';
    expect(await project.consume(["node", "-e", program])).toContain(
      `@nats-io/transport-node/${HOST_PREBUILD}`,
    );
  });
});
