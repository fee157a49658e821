// TLS options as Node reads them, turned into what the addon needs.
import { createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import tls, {
  type DetailedPeerCertificate,
  type ConnectionOptions as NodeTlsOptions,
  type SecureVersion,
} from "node:tls";
import {
  ConnectionError,
  InvalidArgumentError,
  type TlsOptions as OfficialTlsOptions,
} from "@nats-io/nats-core";
import { checkFunction, checkOptions, checkToken, invalid } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import { addon, type TlsSettings } from "../../binding/addon";
import { loadPems, type Pem, pemAdvice } from "./pem";
import { defaultRoots } from "./roots";

/** The options of `node:tls` that the addon cannot apply, so that TLS then runs in JS. */
const NODE_ONLY = [
  ...([
    "pfx",
    "ciphers",
    "sigalgs",
    "ecdhCurve",
    "crl",
    "minDHSize",
    "ALPNProtocols",
    "allowPartialTrustChain",
  ] as const),
  ...(["secureContext", "secureOptions", "secureProtocol", "session", "pskCallback", "enableTrace"] as const),
  ...([
    "clientCertEngine",
    "privateKeyEngine",
    "privateKeyIdentifier",
    "honorCipherOrder",
    "dhparam",
  ] as const),
];

/** nats.js's TLS options, and those of `node:tls` that a client can use. Any other is refused. */
export interface TlsOptions
  extends
    Omit<OfficialTlsOptions, "ca" | "cert" | "key">,
    Pick<NodeTlsOptions, "ca" | "cert" | "key" | (typeof NODE_ONLY)[number]> {
  /** `false` accepts any certificate. */
  rejectUnauthorized?: boolean;
  /** The name to send as SNI and to expect in the certificate, in place of the server's host name. */
  servername?: string;
  /** For an encrypted key. */
  passphrase?: string;
  minVersion?: SecureVersion;
  maxVersion?: SecureVersion;
  /** Replaces `tls.checkServerIdentity`. */
  checkServerIdentity?: (hostname: string, certificate: DetailedPeerCertificate) => Error | undefined;
}

const HONOURED = [
  ...["ca", "caFile", "cert", "certFile", "key", "keyFile", "passphrase", "handshakeFirst"],
  ...["rejectUnauthorized", "servername", "minVersion", "maxVersion", "checkServerIdentity"],
  ...NODE_ONLY,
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
    if (value == null || HONOURED.includes(name)) continue;
    throw InvalidArgumentError.format(`tls.${name}`, `is not supported: use only ${HONOURED.join(", ")}`);
  }
  for (const name of ["minVersion", "maxVersion"] as const) {
    const version = options[name];
    if (version != null && !Object.hasOwn(VERSIONS, version)) {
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
    const [ca, certs, keys] = await loadPems(options);
    const servername = options.servername || hostname;
    return {
      // An empty list trusts no one.
      ...(ca ? { ca: ca.map(({ pem }) => pem), systemRoots: false } : defaultRoots()),
      ...identity(certs?.map(({ pem }) => pem) ?? [], keys ?? [], options.passphrase),
      servername: isIP(servername) ? "" : servername,
      ...policy(options),
    };
  } catch (cause) {
    throw new ConnectionError(asError(cause).message + pemAdvice(options), { cause });
  }
}

/** The versions, ciphers and curves that node:tls would offer in this process. */
function policy(
  options: TlsOptions,
): Omit<TlsSettings, "ca" | "systemRoots" | "cert" | "key" | "servername"> {
  // Node explains a list that OpenSSL refuses better than the addon could.
  tls.createSecureContext({ ca: [] });
  const ciphers = tls.DEFAULT_CIPHERS.split(":").filter(Boolean);
  const isSuite = (name: string): boolean => /^!?TLS_/.test(name);
  const cipherList = ciphers.filter((name) => !isSuite(name)).join(":");
  const maxVersion = VERSIONS[options.maxVersion ?? tls.DEFAULT_MAX_VERSION];
  const onlyTls13 = cipherList === "" && maxVersion === VERSIONS["TLSv1.3"];
  return {
    minVersion: onlyTls13 ? maxVersion : VERSIONS[options.minVersion ?? tls.DEFAULT_MIN_VERSION],
    maxVersion,
    cipherList,
    cipherSuites: ciphers.filter(isSuite).join(":"),
    curves: tls.DEFAULT_ECDH_CURVE === "auto" ? "" : tls.DEFAULT_ECDH_CURVE || "",
  };
}

export function needsNodeTls(options: TlsOptions): boolean {
  return !addon().hasNativeTls || hasSeveralKeys(options) || NODE_ONLY.some((name) => options[name] != null);
}

/** Whether there is a key for each of several algorithms, among which TLS chooses. */
function hasSeveralKeys({ key, keyFile }: TlsOptions): boolean {
  return !keyFile && Array.isArray(key) && key.length > 1;
}

/** `loadTls` for node:tls. */
export async function loadNodeTls(options: TlsOptions, hostname: string): Promise<NodeTlsOptions> {
  try {
    const [ca, cert, key] = await loadPems(options);
    const servername = options.servername || hostname;
    const chains = cert?.map(({ pem }) => pem) ?? [];
    const all = {
      ...options,
      ca: ca?.map(({ pem }) => pem),
      ...(key && (key.length > 1 ? { cert: chains, key } : identity(chains, key, options.passphrase))),
      servername: isIP(servername) ? undefined : servername,
      // Whatever NODE_TLS_REJECT_UNAUTHORIZED says, as in nats.js.
      rejectUnauthorized: options.rejectUnauthorized !== false,
    };
    const given: NodeTlsOptions = Object.fromEntries(
      Object.entries(all).filter(([, value]) => value != null),
    );
    // A wrong passphrase or key is reported before anything is dialled.
    if (given.pfx || hasSeveralKeys(options)) tls.createSecureContext(given);
    return given;
  } catch (cause) {
    throw new ConnectionError(asError(cause).message + pemAdvice(options), { cause });
  }
}

/** The first key, and the chain that starts with its certificate. */
function identity(
  chains: string[],
  [first]: Pem[],
  shared: string | undefined,
): { cert: string; key: string } {
  if (!first) return { cert: "", key: "" };
  const passphrase = first.passphrase ?? shared ?? undefined;
  // Node explains a bad certificate or key better than the addon could.
  tls.createSecureContext({ key: first.pem, passphrase });
  const key = createPrivateKey({ key: first.pem, passphrase });
  const own = chains.findIndex((chain) => new X509Certificate(chain).checkPrivateKey(key));
  // Later entries may be the rest of its chain.
  const cert = chains.slice(Math.max(own, 0)).join("\n");
  tls.createSecureContext({ cert, key: first.pem, passphrase });
  return { cert, key: key.export({ type: "pkcs8", format: "pem" }).toString() };
}
