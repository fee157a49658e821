// The `ca`, `cert` and `key` options as PEM text. OpenSSL decides what is usable: this file only explains a failure.
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import type { KeyObject } from "node:tls";
import { InvalidArgumentError } from "@nats-io/nats-core";
import type { NativeErrorDetails } from "../../binding/errors/status";
import { decodeText } from "./credentials";

const NAMES = ["ca", "cert", "key"] as const;
type Name = (typeof NAMES)[number];
type PemOptions = { [N in Name]?: unknown } & { [N in `${Name}File`]?: string };

export interface Pem {
  pem: string;
  passphrase?: string;
}

const BLOCK_OR_COMMENT = /^-----BEGIN ([A-Z\d ]+)-----\n(?:(?!-----).*\n)+-----END \1-----$|^#.*/gm;

/** The flaws in the text that was last loaded for these options. */
const flaws = new WeakMap<PemOptions, string[]>();

/** The entries of `ca`, `cert` and `key`, in that order. An option that is not given has no list. */
export async function loadPems(options: PemOptions): Promise<(Pem[] | undefined)[]> {
  flaws.delete(options);
  const lists = await Promise.all(NAMES.map((name) => entriesOf(options, name)));
  flaws.set(
    options,
    NAMES.flatMap((name, at) => flawOf(options, name, lists[at] ?? []) ?? []),
  );
  // Splitting a bundle leaves entries that are blank or only comments.
  return lists.map((list) => (list?.some(hasBlock) ? list.filter(hasBlock) : list));
}

/** The end of an error's message that names the flaws in the loaded text. Empty if there are none. */
export function pemAdvice(options: PemOptions): string {
  return (flaws.get(options) ?? []).map((flaw) => `; ${flaw}`).join("");
}

/** Adds that advice to a failure of TLS. OpenSSL skips text that it cannot read, and then only distrusts the peer. */
export function withPemAdvice(failure: Error, options: PemOptions | null | undefined): Error {
  const { natsStatus } = failure as Partial<NativeErrorDetails>;
  if (options && natsStatus === "NATS_SSL_ERROR") failure.message += pemAdvice(options);
  return failure;
}

function hasBlock({ pem }: Pem): boolean {
  return pem.includes("-----BEGIN");
}

function flawOf(options: PemOptions, name: Name, entries: Pem[]): string | undefined {
  const path = options[`${name}File`];
  const source = path ? `'tls.${name}File' (${path})` : `'tls.${name}'`;
  if (entries.length > 0 && !entries.some(hasBlock)) return `${source} holds no PEM block`;
  if (!entries.some(({ pem }) => /-----(BEGIN|END)/.test(pem.replace(BLOCK_OR_COMMENT, ""))))
    return undefined;
  return `${source} is not PEM: each -----BEGIN and -----END must be on a line of its own, with no quotes or literal \\n`;
}

/** An option's entries, from any form that node:tls takes. */
async function entriesOf(options: PemOptions, name: Name): Promise<Pem[] | undefined> {
  const path = options[`${name}File`];
  const given = path ? await readPemFile(path) : options[name];
  if (!given) return undefined;
  return [given].flat().map((entry: unknown) => {
    const { pem = entry, passphrase } = (name === "key" ? Object(entry) : {}) as Partial<KeyObject>;
    if (typeof pem === "string") return { pem: decodeText(pem), passphrase };
    if (!ArrayBuffer.isView(pem)) {
      throw InvalidArgumentError.format(`tls.${name}`, "must be PEM text, as a string or a Buffer");
    }
    return { pem: decodeText(new Uint8Array(pem.buffer, pem.byteOffset, pem.byteLength)), passphrase };
  });
}

function readPemFile(path: string): Promise<Buffer> {
  return readFile(path).catch((cause: NodeJS.ErrnoException) => {
    throw cause.code === "ENOENT"
      ? Object.assign(cause, { message: `${resolve(path)} doesn't exist` })
      : cause;
  });
}
