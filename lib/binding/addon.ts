// The one module that loads the addon, and the types of what it exports.
import { isMainThread } from "node:worker_threads";
import { loadAddon } from "./load";

export interface NativeSettings {
  inboundLimit: number;
  pingInterval: number;
  maxPingOut: number;
}

/** Whether the JS thread may do the I/O of sparse traffic. Bun and Deno have only stand-ins for libuv. */
export const INLINE_IO = !process.versions.bun && !process.versions.deno;

export interface TlsSettings {
  ca: readonly string[];
  /** Whether OpenSSL's own store is trusted beside `ca`. */
  systemRoots: boolean;
  cert: string;
  key: string;
  servername: string;
  minVersion: number;
  maxVersion: number;
  /** The ciphers of TLS 1.2 and before. Empty allows none. */
  cipherList: string;
  /** The ciphers of TLS 1.3. Empty leaves OpenSSL's own, as for `curves`. */
  cipherSuites: string;
  curves: string;
}

export interface DialSettings {
  url: string;
  inboxPrefix: string;
  timeout: number;
  tlsFirst: TlsSettings | undefined;
  /** Whether JS owns the byte stream, so that the addon opens no socket. */
  relayed?: boolean;
}

/** The I/O thread of one connection. Only `awaitAck` waits. Answers come as records, through `take`. */
export interface NativeConnection {
  /** Starts one attempt, once the last has reported `Down`. */
  dial(settings: DialSettings): void;
  /** Answers `Greeting`: whether to upgrade to TLS. */
  secure(settings: TlsSettings | undefined): void;
  /** Answers `Challenge` with the CONNECT line. */
  introduce(line: string): void;
  /** Ends the current attempt or connection, first sending what is queued for at most `patience` ms. */
  hangUp(patience: number): void;
  /** Like `hangUp`, for good. */
  close(patience: number): void;
  /** Frees everything, after `Closed`. */
  dispose(): void;
  /** The ring's doorbell. A lone command may be written to the socket at once. */
  wake(cork?: boolean): void;
  /** Empties the ring into native memory, followed by one command in two parts, if `head` is not empty. */
  spill(head: Uint8Array, body: Uint8Array): void;
  /** Adds what a relayed stream has read. Returns the flags of `Fed`. */
  feed(bytes: Uint8Array): number;
  /** A relayed stream has ended. */
  endInput(): void;
  /** What a relayed stream is to write, if it has room. `doorbell` stands for a call of `wake`. */
  takeOutput(doorbell: boolean, hasRoom: boolean): Buffer<ArrayBuffer> | undefined;
  /** Puts a `Marker` behind everything that has arrived. */
  mark(): void;
  /**
   * The next batch. If it fits into `shared` from `at` on it is copied there, and its size returned. Zero if there
   * is none: the next arrival then calls `onWake`.
   */
  take(shared: Buffer, at: number): number | Buffer;
  /** A copy of the records from a position to the end of their batch, which waits or is the last one taken. */
  peek(position: number): Buffer | undefined;
  /** The position at which the next record to arrive will be. */
  received(): number;
  awaitAck(call: number, timeout: number): { status: number; text: string };
  /** Milliseconds since the socket last had something to read. */
  silence(): number | undefined;
}

/** What the addon holds, across all threads of the process. Each returns to zero when all is closed. */
export interface LiveObjects {
  connections: number;
  sockets: number;
  /** Not counting the three that cnats keeps for the process, and one per socket for its own requests. */
  threads: number;
  subscriptions: number;
  /** Messages under keep-alive. */
  keepAlives: number;
  /** Native memory in the inbound and outbound queues. */
  bufferBytes: number;
}

interface Addon {
  NativeConnection: new (
    settings: NativeSettings & { inlineIo: boolean },
    ring: Uint8Array,
    onWake: (forRelay?: boolean) => void,
  ) => NativeConnection;
  /** Whether the host lends its OpenSSL, as Node.js does. If not, TLS settings fail the dial. */
  readonly hasNativeTls: boolean;
  liveObjects(): LiveObjects;
  stopAll(this: void): void;
}

let loaded: Addon | undefined;

export function addon(): Addon {
  if (loaded) return loaded;
  loaded = loadAddon() as Addon;
  // Windows ends the threads before the addon's exit handler, and Bun does not run it.
  if ((process.platform === "win32" || process.versions.bun) && isMainThread)
    process.on("exit", loaded.stopAll);
  return loaded;
}

/** Counts the native objects that are alive, for leak checks. Loads the addon. */
export function liveObjects(): LiveObjects {
  return addon().liveObjects();
}
