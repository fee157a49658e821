import { KeyObject, randomBytes, webcrypto } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Extension } from "@peculiar/x509";
import { tempDir } from "./cleanup.js";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;
const LOOPBACK = ["localhost", "127.0.0.1", "::1"];

/** A certificate and its key, as PEM text and as files. */
export interface Identity {
  cert: string;
  key: string;
  certFile: string;
  keyFile: string;
}

export interface Certificates {
  /** The root of all that follow, but for `otherCa`. */
  ca: Identity;
  intermediate: Identity;
  /** For localhost, 127.0.0.1 and ::1. */
  server: Identity;
  /** Issued by the intermediate, which follows it in `cert`. */
  client: Identity;
  /** As `server`, but it ended yesterday. */
  expired: Identity;
  /** For wrong.example alone. */
  wrongHost: Identity;
  /** A root that issued none of these. */
  otherCa: Identity;
  /** Has `ca` issue a server certificate for these names and addresses. */
  issue(hosts: string[]): Promise<Identity>;
}

interface Issued extends Identity {
  subject: string;
  privateKey: webcrypto.CryptoKey;
  /** What a certificate issued by this one must be sent with. */
  chain: string;
}

/** Makes new keys and certificates, so that none is committed and none runs out. */
export async function makeCertificates(): Promise<Certificates> {
  // Loaded here, since it is slow to load and most test files never need it.
  const x509 = await import("@peculiar/x509");
  const dir = tempDir();
  let issuedCount = 0;

  function authority(): Extension[] {
    return [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ];
  }

  function serverFor(hosts: string[]): Extension[] {
    return [
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(
        hosts.map((value) => ({ type: /^[\d.]+$|:/.test(value) ? x509.IP : x509.DNS, value })),
      ),
    ];
  }

  async function make(name: string, extensions: Extension[], issuer?: Issued, days = 7): Promise<Issued> {
    const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
    const subject = `CN=${name}`;
    const certificate = await x509.X509CertificateGenerator.create({
      serialNumber: `01${randomBytes(8).toString("hex")}`,
      subject,
      issuer: issuer?.subject ?? subject,
      notBefore: new Date(Date.now() - 2 * DAY_MS),
      notAfter: new Date(Date.now() + days * DAY_MS),
      publicKey: keys.publicKey,
      signingKey: issuer?.privateKey ?? keys.privateKey,
      signingAlgorithm: ALGORITHM,
      extensions,
    });
    const cert = `${certificate.toString("pem")}\n${issuer?.chain ?? ""}`;
    const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
    const certFile = join(dir, `${name}.pem`);
    const keyFile = join(dir, `${name}.key`);
    writeFileSync(certFile, cert);
    writeFileSync(keyFile, key, { mode: 0o600 });
    return { cert, key, certFile, keyFile, subject, privateKey: keys.privateKey, chain: issuer ? cert : "" };
  }

  const ca = await make("ca", authority());
  const intermediate = await make("intermediate", authority(), ca);
  const clientAuth = new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth]);
  return {
    ca,
    intermediate,
    server: await make("server", serverFor(LOOPBACK), ca),
    client: await make("client", [clientAuth], intermediate),
    expired: await make("expired", serverFor(LOOPBACK), ca, -1),
    wrongHost: await make("wrong-host", serverFor(["wrong.example"]), ca),
    otherCa: await make("other-ca", authority()),
    issue: (hosts) => make(`issued-${++issuedCount}`, serverFor(hosts), ca),
  };
}

/** The `tls` block of a server's configuration. With `clientCa` it demands a client certificate. */
export function tlsConfig(
  identity: Identity,
  { clientCa, handshakeFirst = false }: { clientCa?: Identity; handshakeFirst?: boolean } = {},
): string {
  return `tls {
    cert_file: ${JSON.stringify(identity.certFile)}
    key_file: ${JSON.stringify(identity.keyFile)}
    ${clientCa ? `ca_file: ${JSON.stringify(clientCa.certFile)}, verify: true` : ""}
    handshake_first: ${handshakeFirst}
    timeout: 20
  }\n`;
}
