import type { NativeConnection } from "./addon";
import { errorFor } from "./errors/status";
import { Fed } from "./layout";

/** A connection to a server that JS has opened. None of its methods throws. */
export interface ByteStream {
  /** The server takes at most `maxPayload` bytes in one frame, if the stream has frames. */
  write(bytes: Buffer<ArrayBuffer>, maxPayload: number): void;
  /** How many bytes were written and have yet to leave. */
  buffered(): number;
  /** Absent if the stream cannot stop reading. */
  pause?: (() => void) | undefined;
  resume(): void;
  /** Lets go of the connection without waiting for the server. */
  close(): void;
}

/** Past this, output stays in the addon, where it counts against `limits.outboundBytes`. */
const MAX_BUFFERED = 4 * 1024 * 1024;
/** A WebSocket has no event for a buffer that has drained. */
const DRAIN_POLL_MS = 5;

const NOTHING = new Uint8Array(0);

/** Moves bytes between a stream and the addon (native/io/relay.h), from one dial until its `Down`. */
export class Relay {
  /** Why the stream ended, if it failed. */
  failure: Error | undefined;
  /** Sees what is read (`>`) and written (`<`). */
  onFrame: ((direction: ">" | "<", bytes: Uint8Array) => void) | undefined;
  private stream: ByteStream | undefined;
  private ended = false;
  private paused = false;
  private doorbell = false;
  private poll: NodeJS.Timeout | undefined;

  constructor(
    private readonly native: Pick<NativeConnection, "feed" | "endInput" | "takeOutput" | "wake">,
    private readonly dispatch: () => void,
    private readonly maxPayload: () => number,
  ) {}

  /** Sends to this stream from now on. It is closed at once if the attempt is over. */
  attach(stream: ByteStream): void {
    if (this.ended) return stream.close();
    this.stream = stream;
  }

  /** Keeps no reference to `bytes`. */
  receive(bytes: Uint8Array): void {
    if (this.ended || bytes.length === 0) return;
    this.onFrame?.(">", Buffer.from(bytes));
    const fed = this.native.feed(bytes);
    if (fed & Fed.Full && !this.paused) {
      this.paused = true;
      this.stream?.pause?.();
    }
    if (fed & Fed.Overrun && this.stream && !this.stream.pause) {
      // As the server would have done, had the stream held it back.
      this.end(errorFor("NATS_SLOW_CONSUMER", "too many messages wait, and the WebSocket has no pause()"));
      this.stream.close();
    }
    if (fed & Fed.Delivers) this.dispatch();
  }

  /** The stream has ended. The addon reports `Down` once it has parsed what came before. */
  end(failure?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    this.native.endInput();
  }

  /** The ring's doorbell. What is issued in one tick leaves in one write. */
  ring(): void {
    if (this.doorbell) return;
    this.doorbell = true;
    process.nextTick(this.flush);
  }

  /** The addon has output, or room for input. */
  onWake(): void {
    if (this.paused && !(this.native.feed(NOTHING) & Fed.Full)) {
      this.paused = false;
      this.stream?.resume();
    }
    this.flush();
  }

  /** After `Down`. */
  close(): void {
    this.flush();
    this.ended = true;
    clearTimeout(this.poll);
    this.stream?.close();
    this.stream = undefined;
  }

  private readonly flush = (): void => {
    const { stream, doorbell } = this;
    this.doorbell = false;
    if (this.ended) return doorbell ? this.native.wake() : undefined;
    const hasRoom = stream !== undefined && stream.buffered() < MAX_BUFFERED;
    const output = this.native.takeOutput(doorbell, hasRoom);
    if (output) this.onFrame?.("<", output);
    if (output) stream?.write(output, this.maxPayload());
    if (hasRoom || !stream) return;
    this.poll ??= setTimeout(() => {
      this.poll = undefined;
      this.flush();
    }, DRAIN_POLL_MS);
  };
}
