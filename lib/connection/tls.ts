// TLS options as Node reads them, turned into what the addon needs.
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { isIP } from "node:net";
import tls, { type PeerCertificate, type SecureVersion } from "node:tls";
import {
  ConnectionError,
  InvalidArgumentError,
  type TlsOptions as OfficialTlsOptions,
} from "@nats-io/nats-core";
import { checkFunction, checkOptions, checkToken, invalid } from "../errors/arguments";
import { asError } from "../errors/status";
import type { TlsSettings } from "../bridge/addon";
import { decodeText } from "./credentials";

/** nats.js's TLS options, and those of `node:tls` that are honoured. Any other is refused. */
export interface TlsOptions extends OfficialTlsOptions {
  /** `false` accepts any certificate. */
  rejectUnauthorized?: boolean;
  /** The name to send as SNI and to expect in the certificate, in place of the server's host name. */
  servername?: string;
  /** For an encrypted key. */
  passphrase?: string;
  minVersion?: SecureVersion;
  maxVersion?: SecureVersion;
  /** Replaces `tls.checkServerIdentity`. */
  checkServerIdentity?: (hostname: string, certificate: PeerCertificate) => Error | undefined;
}

const HONOURED = [
  ...["ca", "caFile", "cert", "certFile", "key", "keyFile", "passphrase", "handshakeFirst"],
  ...["rejectUnauthorized", "servername", "minVersion", "maxVersion", "checkServerIdentity"],
];

const VERSIONS: Record<SecureVersion, number> = {
  TLSv1: 0x301,
  "TLSv1.1": 0x302,
  "TLSv1.2": 0x303,
  "TLSv1.3": 0x304,
};

export function checkTlsOptions(given: unknown): TlsOptions | null | undefined {
  if (given === null) return null;
  if (given === undefined || given === false) return undefined;
  const options: TlsOptions = given === true ? {} : checkOptions("tls", given as TlsOptions);
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || HONOURED.includes(name)) continue;
    const remedy =
      name === "pfx" ? "convert it to PEM for 'cert' and 'key'" : `use only ${HONOURED.join(", ")}`;
    throw InvalidArgumentError.format(`tls.${name}`, `is not supported: ${remedy}`);
  }
  for (const name of ["minVersion", "maxVersion"] as const) {
    const version = options[name];
    if (version !== undefined && !Object.hasOwn(VERSIONS, version)) {
      throw invalid(`tls.${name}`, `must be one of ${Object.keys(VERSIONS).join(", ")}`, version);
    }
  }
  if (options.servername) checkToken("tls.servername", options.servername);
  if (options.checkServerIdentity) checkFunction("tls.checkServerIdentity", options.checkServerIdentity);
  return options;
}

/** Reads the files afresh, so that a reconnect picks up a renewed certificate. */
export async function loadTls(options: TlsOptions, hostname: string): Promise<TlsSettings> {
  try {
    const [ca, cert, key] = await Promise.all([
      pem(options, "ca"),
      pem(options, "cert"),
      pem(options, "key"),
    ]);
    const { passphrase } = options;
    // Node explains a bad certificate or key better than the addon could.
    if (cert || key) tls.createSecureContext({ cert, key, passphrase });
    const servername = options.servername || hostname;
    return {
      ca: ca ? [ca] : defaultRoots(),
      systemRoots: !ca && usesOpenSslRoots(),
      cert,
      key: key && createPrivateKey({ key, passphrase }).export({ type: "pkcs8", format: "pem" }).toString(),
      servername: isIP(servername) ? "" : servername,
      minVersion: VERSIONS[options.minVersion ?? tls.DEFAULT_MIN_VERSION],
      maxVersion: VERSIONS[options.maxVersion ?? tls.DEFAULT_MAX_VERSION],
    };
  } catch (cause) {
    throw new ConnectionError(asError(cause).message, { cause });
  }
}

async function pem(options: TlsOptions, name: "ca" | "cert" | "key"): Promise<string> {
  const path = options[`${name}File`];
  const parts: unknown[] = [path ? await readFile(path) : options[name] || []].flat();
  const text = parts
    .map((part) => {
      if (typeof part !== "string" && !ArrayBuffer.isView(part)) {
        throw InvalidArgumentError.format(`tls.${name}`, "must be PEM text, as a string or a Buffer");
      }
      return decodeText(part as string | Uint8Array);
    })
    .join("\n");
  if ((path || parts.length > 0) && !text.includes("-----BEGIN ")) {
    const source = path ? `'tls.${name}File' (${path})` : `'tls.${name}'`;
    throw new InvalidArgumentError(`${source} holds no PEM block`);
  }
  return text;
}

function usesOpenSslRoots(): boolean {
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ");
  return flags.includes("--use-openssl-ca");
}

/** What `node:tls` trusts when it is given no `ca`. */
function defaultRoots(): readonly string[] {
  const { getCACertificates } = tls as { getCACertificates?: () => string[] };
  if (getCACertificates) return getCACertificates();
  return [...(usesOpenSslRoots() ? [] : tls.rootCertificates), extraRoots()];
}

function extraRoots(): string {
  try {
    return readFileSync(process.env.NODE_EXTRA_CA_CERTS ?? "", "utf8");
  } catch {
    return ""; // Unset, or Node has warned about it already.
  }
}
