// Usage: npm run -s nats-server [-- newest | floor]
// Obtains a nats-server and prints its path, which suits NATS_SERVER_BIN.
import { SetupError } from "../deps/download.mjs";
import { main } from "./lib/command.mjs";
import { obtainNatsServer } from "./lib/obtain-nats-server.mjs";
import { installPackages } from "./lib/packages.mjs";

await main(async () => {
  const [channel = "newest"] = process.argv.slice(2);
  if (channel !== "newest" && channel !== "floor") {
    throw new SetupError(`There is no server called "${channel}": name newest or floor.`);
  }
  installPackages();
  console.log(await obtainNatsServer({ channel }));
});
