// Local stand-ins for the places that the set-up downloads from.
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { zipSync } from "fflate";
import { create } from "tar";
import { sha256 } from "../../deps/download.mjs";
import { cleanup, tempDir, unusedPort } from "../support/index.js";

/** The Debian routes exist only on machines with apt and Debian's keys. */
export const hasApt =
  !spawnSync("apt-get", ["--version"]).error && existsSync("/usr/share/keyrings/debian-archive-keyring.gpg");

export function writeFiles(dir: string, files: Record<string, string | Buffer>) {
  for (const [path, data] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true, mode: 0o755 });
    writeFileSync(join(dir, path), data, { mode: 0o755 });
  }
  return dir;
}

export function tarball(files: Record<string, string | Buffer>): Buffer {
  const cwd = tempDir();
  writeFiles(join(cwd, "top"), files);
  create({ cwd, file: join(cwd, "out.tgz"), gzip: true, sync: true }, ["top"]);
  return readFileSync(join(cwd, "out.tgz"));
}

/** The files of one of upstream's releases of nats-server, for a system such as "windows-amd64". */
export function serverRelease({ version, system, format, program, publishedSum = "" }) {
  const name = `nats-server-v${version}-${system}.${format}`;
  const file = system.startsWith("windows") ? "nats-server.exe" : "nats-server";
  const archive = format === "zip" ? zipSync({ [`top/${file}`]: program }) : tarball({ [file]: program });
  return {
    [`/v${version}/${name}`]: archive,
    [`/v${version}/SHA256SUMS`]: `${sha256("")}  other.zip\n${publishedSum || sha256(archive)}  ${name}\n`,
  };
}

export async function serveFiles(files: Record<string, string | Uint8Array> = {}) {
  const port = await unusedPort();
  const requests: string[] = [];
  const server = createServer(({ url = "" }, response) => {
    requests.push(url);
    response.statusCode = url in files ? 200 : 404;
    response.end(files[url]);
  });
  cleanup(() => server.close().closeAllConnections());
  await once(server.listen(port, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${port}`, files, requests };
}

/** The environment of a machine whose apt knows this mirror alone, or none. */
export function machine(mirror?: { url: string }, { acceptUnsigned = true } = {}) {
  const dir = tempDir();
  writeFiles(dir, {
    "sources.list": mirror ? `deb ${mirror.url}/debian bookworm main\n` : "",
    "apt.conf.d/empty": "",
    config: `Dir::Etc "${dir}"; Dir::State::Lists "${dir}"; Dir::Cache "${dir}";
      Acquire::AllowInsecureRepositories "${acceptUnsigned}";
      APT::Get::AllowUnauthenticated "${acceptUnsigned}";\n`,
    "bin/empty": "",
  });
  // Only apt is on its PATH, so that a nats-server installed here is not found.
  if (hasApt) writeFiles(dir, { "bin/apt-get": `#!/bin/sh\nPATH=/usr/bin:/bin exec apt-get "$@"\n` });
  return { PATH: join(dir, "bin"), APT_CONFIG: join(dir, "config") };
}

function suiteFiles(suite: string, index: string, text: string) {
  return {
    [`/debian/dists/${suite}/${index}`]: text,
    [`/debian/dists/${suite}/Release`]:
      `Codename: ${suite}\nDate: Sat, 01 Jan 2022 00:00:00 UTC\nComponents: main\n` +
      `SHA256:\n ${sha256(text)} ${text.length} ${index}\n`,
  };
}

/** The files of a mirror whose trixie has this archive as the source of nats.c 1.0.0. */
export function sourceMirror(archive: Buffer) {
  const name = "nats.c_1.0.0.orig.tar.gz";
  const index =
    `Package: nats.c\nBinary: libnats\nVersion: 1.0.0-1\nDirectory: pool\n` +
    `Checksums-Sha256:\n ${sha256(archive)} ${archive.length} ${name}\n`;
  return { ...suiteFiles("trixie", "main/source/Sources", index), [`/debian/pool/${name}`]: archive };
}

/** The files of a mirror whose suite has this program as its nats-server. */
export function binaryMirror(suite: string, program: string) {
  const arch = execFileSync("dpkg", ["--print-architecture"], { encoding: "utf8" }).trim();
  const control = `Package: nats-server\nVersion: 1\nArchitecture: ${arch}\nMaintainer: -\nDescription: -\n`;
  const dir = writeFiles(tempDir(), { "p/DEBIAN/control": control, "p/usr/sbin/nats-server": program });
  execFileSync("dpkg-deb", ["--build", "p", "out.deb"], { cwd: dir, stdio: "pipe" });
  const deb = readFileSync(join(dir, "out.deb"));
  const index = `${control}Filename: pool/${suite}.deb\nSize: ${deb.length}\nSHA256: ${sha256(deb)}\n`;
  return { ...suiteFiles(suite, `main/binary-${arch}/Packages`, index), [`/debian/pool/${suite}.deb`]: deb };
}
