// An npm registry on loopback that has the packed tarball, and refers to the configured registry for all else.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { output } from "../../scripts/lib/command.mjs";
import { cleanup } from "../support/index.js";
import { tarball } from "./project.js";

export async function startRegistry(): Promise<string> {
  const upstream = output("npm", ["config", "get", "registry"]).trim().replace(/\/$/, "");
  const manifest = JSON.parse(output("tar", ["-xzOf", tarball, "package/package.json"]));
  const bytes = readFileSync(tarball);
  const integrity = `sha512-${createHash("sha512").update(bytes).digest("base64")}`;
  const server = createServer(({ url, headers }, response) => {
    if (url === "/nats-native.tgz") return response.end(bytes);
    if (url !== "/nats-native") return response.writeHead(302, { location: upstream + url }).end();
    const dist = { tarball: `http://${headers.host}/nats-native.tgz`, integrity };
    const { name, version } = manifest;
    response.end(
      JSON.stringify({
        name,
        "dist-tags": { latest: version },
        versions: { [version]: { ...manifest, dist } },
      }),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  cleanup(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
