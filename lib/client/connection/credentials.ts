import {
  type Auth,
  type Authenticator as SyncAuthenticator,
  buildAuthenticator as officialBuilder,
  type ConnectionOptions,
  credsAuthenticator as officialAuthenticator,
  InvalidArgumentError,
  nkeyAuthenticator as officialNkeyAuthenticator,
} from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import type { Authenticator } from "./types";

/**
 * The text of a creds, seed or PEM file, however an editor, a shell or a YAML block left it: in UTF-8 or UTF-16, with
 * any line ending, indented, or with blank lines. The result has plain lines, each ending in LF.
 */
export function decodeText(content: string | Uint8Array): string {
  const text = typeof content === "string" ? content : encoding().decode(content, "UTF-8");
  return text
    .split(/\r\n?|\n/)
    .map((line) => line.trim())
    .filter((line, index, lines) => line !== "" || (index > 0 && lines[index - 1].startsWith("DEK-Info:")))
    .map((line) => `${line}\n`)
    .join("");
}

/** Loaded on first use, since most programs read no such file. */
function encoding(): { decode(bytes: Uint8Array, fallback: "UTF-8"): string } {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- see above
  return require("whatwg-encoding") as ReturnType<typeof encoding>;
}

// As in the Go tools, a seed or a JWT may stand among other lines, such as those of its block or a public key.
const SEED_LINE = /^S[A-Z2-7]{57}\b/m;
const JWT_LINE = /^eyJ[\w-]+\.[\w-]+\.[\w-]+$/m;

/** The first line that matches, or else the whole text, for nats.js or the server to judge. */
function extract(line: RegExp, content: string | Uint8Array): string {
  const text = decodeText(content);
  return line.exec(text)?.[0] ?? text.trim();
}

/** Authenticates with the content of a file that holds an nkey seed, or a function that gives it. */
export function nkeyAuthenticator(seed?: Uint8Array | (() => Uint8Array)): SyncAuthenticator {
  return (nonce) => {
    const content = typeof seed === "function" ? seed() : seed;
    try {
      return officialNkeyAuthenticator(content && Buffer.from(extract(SEED_LINE, content)))(nonce);
    } catch (cause) {
      const advice =
        "'seed' must be the content of an nkey seed file, which has a line of 58 characters that starts with SU";
      throw new InvalidArgumentError(`${asError(cause).message}: ${advice}`, { cause });
    }
  };
}

/** Authenticates with a user's JWT, and its seed unless it is a bearer token. Either may be a file's content. */
export function jwtAuthenticator(
  jwt: string | (() => string),
  seed?: Uint8Array | (() => Uint8Array),
): SyncAuthenticator {
  return (nonce) => {
    const token = typeof jwt === "function" ? jwt() : jwt;
    return { jwt: token && extract(JWT_LINE, token), ...nkeyAuthenticator(seed)(nonce) };
  };
}

/**
 * Authenticates with the content of a creds file, or a function that gives it at each connect. Unlike the one
 * in nats.js, it also reads files that were saved with CRLF line endings or a byte order mark.
 * Content that is no creds file fails the connect with an InvalidArgumentError.
 */
export function credsAuthenticator(creds: Uint8Array | (() => Uint8Array)): SyncAuthenticator {
  return (nonce) => {
    // Asked once, so that the JWT and the seed are from the same version of a file that is being replaced.
    const content = typeof creds === "function" ? creds() : creds;
    try {
      return officialAuthenticator(Buffer.from(decodeText(content)))(nonce);
    } catch (cause) {
      throw new InvalidArgumentError(
        "unable to parse credentials: 'creds' must be the content of a creds file, with a user's JWT and then its seed",
        { cause },
      );
    }
  };
}

/** The options that give credentials. */
export interface CredentialOptions extends Pick<ConnectionOptions, "token" | "user" | "pass"> {
  /** Asked at each attempt to connect. The results of several are merged. */
  authenticator?: Authenticator | Authenticator[];
}

/** One authenticator for all credentials in the options. The result is async only if one of the given ones is. */
export function buildAuthenticator(options: ConnectionOptions): SyncAuthenticator;
export function buildAuthenticator(options: CredentialOptions): Authenticator;
export function buildAuthenticator({ authenticator, token, user, pass }: CredentialOptions): Authenticator {
  const plain: Authenticator = officialBuilder({ token, user, pass });
  if (!authenticator) return plain;
  const merge = (parts: unknown[]): Auth => Object.assign({}, ...parts) as Auth;
  return (nonce, signal) => {
    const parts = [authenticator, plain].flat().map((each) => {
      const part = each(nonce, signal);
      // If a later one throws, no one awaits this one.
      if (isThenable(part)) part.then(undefined, () => undefined);
      return part;
    });
    return parts.some(isThenable) ? Promise.all(parts.map(async (part) => part)).then(merge) : merge(parts);
  };
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === "function";
}
