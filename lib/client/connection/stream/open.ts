import type { ConnectionOptions as NodeTlsOptions, DetailedPeerCertificate } from "node:tls";
import type { Server } from "@nats-io/nats-core";
import type { Relay } from "../../../binding/relay";
import { asError } from "../../../binding/errors/status";
import { identityMismatch } from "../peer";
import { loadNodeTls, type TlsOptions } from "../tls";
import type { WebSocketSettings } from "./options";
import { openForUpgrade, openTls } from "./tls";
import { carryWebSocket, createWebSocket } from "./websocket";

export interface StreamDial {
  server: Server;
  /** For `wsFactory`. */
  options: object;
  /** Without it, the stream is TCP. */
  webSocket: WebSocketSettings | undefined;
  tls: TlsOptions | null | undefined;
  /** The name to expect in the certificate. */
  tlsName: string;
  /** Whether the certificate may have the server's address instead. */
  announced: boolean;
}

/** A byte stream that JS owns. Its TLS verifies the server before anything is sent. */
export interface Stream {
  encrypted: boolean;
  /** Set on TCP, which reads nothing after the server's INFO until it is told whether to start TLS. */
  proceed?: (upgrade: boolean) => Promise<void>;
}

/** Starts to connect. What then happens to the stream goes to the relay. */
export async function openStream(relay: Relay, dial: StreamDial): Promise<Stream> {
  const { server, webSocket } = dial;
  if (webSocket) {
    const socket = webSocket.wsFactory
      ? (await webSocket.wsFactory(server.src, dial.options)).socket
      : createWebSocket(server.src, server.src.startsWith("wss:") ? await tlsOptions(dial) : undefined);
    return { encrypted: carryWebSocket(relay, socket, webSocket.wssOnly) };
  }

  const endpoint = { host: server.hostname, port: server.port };
  const options = await tlsOptions(dial);
  if (!dial.tls?.handshakeFirst)
    return { encrypted: false, proceed: openForUpgrade(relay, endpoint, options) };
  openTls(relay, endpoint, options);
  return { encrypted: true };
}

async function tlsOptions({ server, tls, tlsName, announced }: StreamDial): Promise<NodeTlsOptions> {
  return {
    ...(await loadNodeTls(tls ?? {}, tlsName)),
    checkServerIdentity(_, certificate) {
      const address = announced ? server.hostname : undefined;
      try {
        return identityMismatch(certificate as DetailedPeerCertificate, tlsName, tls ?? {}, address);
      } catch (thrown) {
        return asError(thrown); // node:tls would let it end the process.
      }
    },
  };
}
