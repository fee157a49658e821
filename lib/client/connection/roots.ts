// What node:tls trusts in this process when it is given no `ca`. Node has no call that tells all of it.
import { readFileSync } from "node:fs";
import tls from "node:tls";
import type { TlsSettings } from "../../binding/addon";

/** From Node 22.15. Its default list lacks OpenSSL's store, and follows `setDefaultCACertificates`. */
const listing = tls as { getCACertificates?: (type: "default" | "bundled" | "extra" | "system") => string[] };

/** Node reads the file once, as it starts. By the time of a connect, the variable or the directory may have changed. */
const extraRoots = readOptional(process.env.NODE_EXTRA_CA_CERTS);

export function defaultRoots(): Pick<TlsSettings, "ca" | "systemRoots"> {
  const listed = listing.getCACertificates?.("default");
  const systemRoots = usesOpenSslStore();
  if (listed && (!systemRoots || wasReplaced(listed))) return { ca: listed, systemRoots: false };

  const { openssl_system_ca_path: builtIn } = process.config.variables as { openssl_system_ca_path?: string };
  const files = [readOptional(builtIn), extraRoots];
  return { ca: [...(systemRoots ? [] : tls.rootCertificates), ...files], systemRoots };
}

/** The last word on a flag. NODE_OPTIONS is read before the command line, and `_` may stand for `-`. */
function flag(name: string): boolean | undefined {
  const given = [...(process.env.NODE_OPTIONS ?? "").replaceAll('"', "").split(" "), ...process.execArgv];
  const last = given
    .map((each) => each.replaceAll("_", "-").split("=")[0])
    .findLast((each) => each === `--${name}` || each === `--no-${name}`);
  return last === undefined ? undefined : last === `--${name}`;
}

function usesOpenSslStore(): boolean {
  if (flag("use-openssl-ca")) return true;
  if (flag("use-bundled-ca")) return false;
  const { defines = [] } = (process.config.target_defaults ?? {}) as { defines?: string[] };
  return defines.includes("NODE_OPENSSL_CERT_STORE");
}

/** Whether the default list is no longer the one that Node started with. */
function wasReplaced(listed: string[]): boolean {
  const list = listing.getCACertificates!;
  const system = flag("use-system-ca") ?? process.env.NODE_USE_SYSTEM_CA === "1";
  const stores = flag("use-openssl-ca") ? [] : [...list("bundled"), ...(system ? list("system") : [])];
  return [...stores, ...list("extra")].join() !== listed.join();
}

function readOptional(path: string | undefined): string {
  try {
    return path ? readFileSync(path, "utf8") : "";
  } catch {
    return ""; // Node has warned about it already.
  }
}
