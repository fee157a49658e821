// What the installed package must do on every host: each runtime, system and processor.
import { beforeAll, expect, test } from "vitest";
import { makeCertificates, startServer, tlsConfig } from "../support/index.js";
import { expectAllAcked, HOST_PREBUILD, INSTALLED, installedProject, type Project } from "./project.js";

export interface Host {
  /** What comes before the script on the command line. */
  command: string[];
  /** The file that it must load. By default, the prebuild for this machine. */
  prebuild?: string;
  /** An expression, and what it gives there: the proof that this is the host that was meant. */
  identity: [expression: string, value: unknown];
}

/** Keeps Bun and Deno from calling their makers. */
export const OFFLINE = ["env", "DO_NOT_TRACK=1", "DENO_NO_UPDATE_CHECK=1"];

/** Installs the package once for the calling file, and gives a function that declares the tests of a host. */
export function hostChecks(): (obtain: () => Host | Promise<Host>) => void {
  let project: Project;
  beforeAll(async () => {
    project = await installedProject();
  });

  return (obtain) => {
    let host: Host;
    const run = (args: string[], env: NodeJS.ProcessEnv) => project.run([...host.command, ...args], env);
    const expectPrebuild = (printed: string) =>
      expect(printed.replaceAll("\\", "/")).toContain(
        project.path(INSTALLED, host.prebuild ?? HOST_PREBUILD),
      );

    beforeAll(async () => {
      host = await obtain();
      const [expression, value] = host.identity;
      project.write("identity.cjs", `console.log(JSON.stringify(${expression}));`);
      expect(JSON.parse(await run(["identity.cjs"], {}))).toEqual(value);
    });

    test("publishes, consumes and acknowledges", async () => {
      expectPrebuild(await project.consume([...host.command, "esm.mjs"]));
    });

    test("does so over mutual TLS, also in a worker, and refuses a wrong host or CA", async () => {
      const { ca, otherCa, client, server: identity } = await makeCertificates();
      const server = await startServer({ config: tlsConfig(identity, { clientCa: ca }) });
      const tls = { ca: ca.cert, cert: client.cert, key: client.key };
      const env = { NATS_URL: server.url, TLS: JSON.stringify({ tls, otherCa: otherCa.cert }) };
      expectPrebuild(await run(["tls.cjs"], env));
      await expectAllAcked(server, 2);
    });

    test.each([
      ["reconnects, and then carries 20 MB", "reconnect"],
      ["tells a silent peer from a refusal", "unreachable"],
      ["outlives the workers that loaded it, one of them terminated", "workers"],
    ])("%s", async (_, scene) => {
      expect(await run(["life.cjs", scene], { NATS_URL: (await startServer()).url })).toContain("done");
    });

    test("sends its last acks when the process exits", async () => {
      await project.consume([...host.command, "life.cjs", "exit"]);
    });
  };
}
