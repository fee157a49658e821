// Verifies the server's certificate as Node would, before any credentials are sent.
import { X509Certificate } from "node:crypto";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { ConnectionError } from "@nats-io/nats-core";
import type { Peer } from "../bridge/native-bridge";
import { withStatus } from "../errors/status";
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

/** Throws unless the peer is `hostname`, by a certificate that is trusted. */
export function verifyPeer(peer: Peer, hostname: string, options: TlsOptions): void {
  if (peer.certificate.length === 0) throw new ConnectionError("TLS is required, but was not negotiated");
  if (options.rejectUnauthorized === false) return;
  if (peer.verifyResult !== 0) {
    const error = withStatus(new ConnectionError(peer.reason), "NATS_SSL_ERROR");
    throw Object.assign(error, { code: CODES[peer.verifyResult] ?? "UNSPECIFIED" });
  }
  const certificate = new X509Certificate(peer.certificate).toLegacyObject();
  const name = options.servername || hostname;
  const mismatch = (options.checkServerIdentity ?? checkIdentity)(name, certificate);
  if (mismatch) throw mismatch;
}

function checkIdentity(name: string, certificate: PeerCertificate): Error | undefined {
  const mismatch = checkServerIdentity(name, certificate);
  // nats.js expects "localhost" of a server that is dialled by address, and local set-ups rely on that.
  return mismatch && LOOPBACK.test(name) && !checkServerIdentity("localhost", certificate)
    ? undefined
    : mismatch;
}
