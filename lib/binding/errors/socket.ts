import { constants } from "node:os";
import { ConnectionError } from "@nats-io/nats-core";
import type { NatsStatus } from "./codes";
import { errorFor, withStatus } from "./status";

/** How cnats words a failed call on the socket: with its errno, or with OpenSSL's reason. */
const FAILED_CALL = /^(?<call>SSL[ _]\w+|\w+) error: (?:(?<errno>\d+)|(?<reason>.+))$/;

/** Why a socket failed, with the `code` that Node would give. */
export function socketError(status: NatsStatus, text: string, server: string): Error {
  const { call = "", errno, reason } = FAILED_CALL.exec(text)?.groups ?? {};
  const code = Object.entries(constants.errno).find(([, number]) => number === Number(errno))?.[0];
  if (code) {
    const syscall = /recv|read|handshake/.test(call) ? "read" : /send|write/.test(call) ? "write" : "connect";
    return systemError(status, syscall, code.replace(/^WSA/, ""), server);
  }
  const error = errorFor(status, text);
  if (!call.startsWith("SSL") || !reason) return error;
  return Object.assign(error, { code: `ERR_SSL_${reason.toUpperCase().replaceAll(" ", "_")}`, reason });
}

/** The same for an error of node:net, node:tls or a WebSocket. */
export function streamError(cause: NodeJS.ErrnoException): Error {
  const { code } = cause;
  const message = code === "ECONNREFUSED" ? "connection refused" : cause.message || code;
  const status = /CERT|SSL|TLS|SIGNATURE/.test(code ?? "") ? "NATS_SSL_ERROR" : "NATS_IO_ERROR";
  return Object.assign(withStatus(new ConnectionError(message ?? "", { cause }), status), code && { code });
}

function systemError(status: NatsStatus, syscall: string, code: string, server: string): Error {
  const cause = Object.assign(new Error(`${syscall} ${code} ${server}`.trim()), { code, syscall });
  const message = code === "ECONNREFUSED" ? "connection refused" : cause.message;
  return Object.assign(withStatus(new ConnectionError(message, { cause }), status), { code });
}
