// Usage: node scripts/run.mjs <node arguments>
// Sets up whatever is missing (packages, cnats, the build, a nats-server), then runs Node.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { buildAddon, buildLib } from "./lib/build.mjs";
import { main, root } from "./lib/command.mjs";
import { obtainNatsServer } from "./lib/obtain-nats-server.mjs";
import { installPackages } from "./lib/packages.mjs";

await main(async () => {
  installPackages();
  await buildAddon();
  buildLib();
  // With NATS_URL a program may need no server of its own; one that does obtains it when it starts it.
  if (!process.env.NATS_URL) process.env.NATS_SERVER_BIN = await obtainNatsServer();

  const child = spawn(process.execPath, process.argv.slice(2), { cwd: root, stdio: "inherit" });
  // The terminal sends Ctrl-C to the child as well; this process only has to outlast its clean-up.
  process.on("SIGINT", () => {});
  process.on("SIGTERM", () => child.kill("SIGTERM"));
  await once(child, "exit");
  process.exitCode = child.signalCode ? 128 + constants.signals[child.signalCode] : (child.exitCode ?? 1);
});
