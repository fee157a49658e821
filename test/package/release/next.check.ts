// A Next.js route that uses the client, deployed as `output: "standalone"` leaves it.
import { cpSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { startServer, unusedPort } from "../../support/index.js";
import { expectAllAcked, HOST_PREBUILD, NPM_INSTALL, Project, tarball, tool } from "../project.js";

const ROUTE = `
  import { connect, jetstream, jetstreamManager } from "nats-native";
  import { scenario } from "../scenario.cjs";
  export const dynamic = "force-dynamic";
  export const GET = async () => new Response(await scenario({ connect, jetstream, jetstreamManager }));
`;
const INSTALL = { npm: NPM_INSTALL, pnpm: [tool("pnpm"), "add"] };
const EXTERNAL = { serverExternalPackages: ["nats-native"] };

test.each([
  ["npm", "turbopack", {}],
  ["npm", "turbopack", EXTERNAL],
  ["npm", "webpack", EXTERNAL],
  ["pnpm", "turbopack", EXTERNAL],
] as const)(
  "runs when installed by %s and built by %s, with the settings %j",
  async (installer, bundler, config) => {
    const project = new Project();
    project.write("app/route.js", ROUTE);
    project.write(
      "next.config.js",
      `module.exports = ${JSON.stringify({ output: "standalone", ...config })};`,
    );
    await project.run([
      ...INSTALL[installer],
      "--ignore-scripts",
      tarball,
      "next@16",
      "react@19",
      "react-dom@19",
    ]);
    const env = { NEXT_TELEMETRY_DISABLED: "1", NODE_ENV: "production" };
    await project.run(["node_modules/.bin/next", "build", `--${bundler}`], env);

    const deployed = new Project();
    cpSync(project.path(".next/standalone"), deployed.dir, { recursive: true, verbatimSymlinks: true });
    rmSync(project.dir, { recursive: true });
    const server = await startServer();
    const port = String(await unusedPort());
    const site = deployed.start(["node", "server.js"], {
      ...env,
      HOSTNAME: "127.0.0.1",
      PORT: port,
      NATS_URL: server.url,
    });
    await site.printed("Ready");
    const response = await fetch(`http://127.0.0.1:${port}`);
    expect(await response.text(), site.stderr).toContain(HOST_PREBUILD);
    await expectAllAcked(server, 1);
  },
);
