import {
  type Authenticator,
  credsAuthenticator as officialAuthenticator,
  InvalidArgumentError,
} from "@nats-io/nats-core";

/**
 * The text of a creds or PEM file, however an editor, a shell or a YAML block left it: in UTF-8 or UTF-16, with
 * any line ending, indented, or with blank lines. The result has plain lines, each ending in LF.
 */
export function decodeText(content: string | Uint8Array): string {
  const text = typeof content === "string" ? content : new TextDecoder(encodingOf(content)).decode(content);
  return text
    .split(/\r\n?|\n/)
    .map((line) => line.trim())
    .filter((line, index, lines) => line !== "" || (index > 0 && lines[index - 1].startsWith("DEK-Info:")))
    .map((line) => `${line}\n`)
    .join("");
}

function encodingOf([first, second]: Uint8Array): string {
  if (first === 0xff && second === 0xfe) return "utf-16le";
  return first === 0xfe && second === 0xff ? "utf-16be" : "utf-8";
}

/**
 * Authenticates with the content of a creds file, or a function that gives it at each connect. Unlike the one
 * in nats.js, it also reads files that were saved with CRLF line endings or a byte order mark.
 * Content that is no creds file fails the connect with an InvalidArgumentError.
 */
export function credsAuthenticator(creds: Uint8Array | (() => Uint8Array)): Authenticator {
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
