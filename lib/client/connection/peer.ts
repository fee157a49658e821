// Verifies the server's certificate as Node would, before any credentials are sent.
import { X509Certificate } from "node:crypto";
import { checkServerIdentity, type DetailedPeerCertificate, type PeerCertificate } from "node:tls";
import { ConnectionError } from "@nats-io/nats-core";
import type { Peer } from "../../binding/native-bridge";
import { withStatus } from "../../binding/errors/status";
import type { TlsOptions } from "./tls";

/** The `code` that Node gives to each verification failure that a server can cause. */
const CODES: Partial<Record<number, string>> = {
  2: "UNABLE_TO_GET_ISSUER_CERT",
  7: "CERT_SIGNATURE_FAILURE",
  9: "CERT_NOT_YET_VALID",
  10: "CERT_HAS_EXPIRED",
  18: "DEPTH_ZERO_SELF_SIGNED_CERT",
  19: "SELF_SIGNED_CERT_IN_CHAIN",
  20: "UNABLE_TO_GET_ISSUER_CERT_LOCALLY",
  21: "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
  22: "CERT_CHAIN_TOO_LONG",
  25: "PATH_LENGTH_EXCEEDED",
  26: "INVALID_PURPOSE",
  27: "CERT_UNTRUSTED",
  28: "CERT_REJECTED",
  79: "INVALID_CA",
};

const LOOPBACK = /^(?:127(?:\.\d+){3}|::1)$/;

/** Throws unless the peer is `hostname`, or else `address`, by a certificate that is trusted. */
export function verifyPeer(peer: Peer, hostname: string, options: TlsOptions, address?: string): void {
  if (peer.certificate.length === 0) throw new ConnectionError("TLS is required, but was not negotiated");
  if (options.rejectUnauthorized === false) return;
  if (peer.verifyResult !== 0) {
    const error = withStatus(new ConnectionError(peer.reason), "NATS_SSL_ERROR");
    throw Object.assign(error, { code: CODES[peer.verifyResult] ?? "UNSPECIFIED" });
  }
  const mismatch = identityMismatch(parseChain(peer.certificate), hostname, options, address);
  if (mismatch) throw mismatch;
}

/** Why a certificate is not that of `hostname` or `address`, if it is not. */
export function identityMismatch(
  certificate: DetailedPeerCertificate,
  hostname: string,
  options: TlsOptions,
  address?: string,
): Error | undefined {
  const name = options.servername || hostname;
  return options.checkServerIdentity
    ? options.checkServerIdentity(name, certificate)
    : checkIdentity(name, certificate, options.servername ? undefined : address);
}

/** The leaf, linked to its issuers. As in node:tls, a root is its own issuer. */
function parseChain(chain: Buffer): DetailedPeerCertificate {
  // As PEM, since Node would take PEM text inside a DER certificate for the certificate itself.
  const certificates = chain
    .toString()
    .split(/(?=-----BEGIN )/)
    .map((pem) => new X509Certificate(pem));
  const linked = certificates.map((each) => each.toLegacyObject() as DetailedPeerCertificate);
  certificates.forEach((each, at) => {
    if (at + 1 < linked.length || each.checkIssued(each))
      linked[at].issuerCertificate = linked[at + 1] ?? linked[at];
  });
  return linked[0];
}

function checkIdentity(name: string, certificate: PeerCertificate, address?: string): Error | undefined {
  const mismatch = checkServerIdentity(name, certificate);
  // nats.js expects "localhost" of a server that is dialled by address, and local set-ups rely on that.
  const other = LOOPBACK.test(name) ? "localhost" : address;
  return mismatch && other && !checkServerIdentity(other, certificate) ? undefined : mismatch;
}
