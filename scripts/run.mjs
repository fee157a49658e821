// Usage: node scripts/run.mjs [--with-server] <node arguments>
// Sets up whatever is missing (packages, cnats, the build, a nats-server), then runs Node.
// --with-server starts a server and puts its address in NATS_URL, unless that is set.
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { SetupError } from "../deps/download.mjs";
import { buildAddon, buildLib } from "./lib/build.mjs";
import { main, root } from "./lib/command.mjs";
import { obtainNatsServer } from "./lib/obtain-nats-server.mjs";
import { installPackages } from "./lib/packages.mjs";

const withServer = process.argv[2] === "--with-server";
const args = process.argv.slice(withServer ? 3 : 2);

await main(async () => {
  if (args.length === 0) throw new SetupError("Name a program, as in: npm run example -- examples/feed.mjs");
  installPackages();
  await buildAddon();
  buildLib();
  // With NATS_URL a program may need no server of its own; one that does obtains it when it starts it.
  if (!process.env.NATS_URL) process.env.NATS_SERVER_BIN = await obtainNatsServer();
  const server = withServer && !process.env.NATS_URL ? await startServer() : undefined;
  if (server) process.env.NATS_URL = server.url;

  const child = spawn(process.execPath, args, { cwd: root, stdio: "inherit" });
  // The terminal sends Ctrl-C to the child as well; this process only has to outlast its clean-up.
  process.on("SIGINT", () => {});
  process.on("SIGTERM", () => child.kill("SIGTERM"));
  await once(child, "exit");
  server?.stop();
  process.exitCode = child.signalCode ? 128 + constants.signals[child.signalCode] : (child.exitCode ?? 1);
});

/** In a process group of its own, so that Ctrl-C leaves the server up for the program's clean-up. */
async function startServer() {
  const host = fork(new URL("lib/example-server.mjs", import.meta.url), { detached: true });
  const [url] = await Promise.race([once(host, "message"), once(host, "disconnect")]);
  if (!url) throw new SetupError("nats-server did not start. Set NATS_URL to use one that is running.");
  return { url: String(url), stop: () => host.connected && host.disconnect() };
}
