import { StorageType, type StreamInfo } from "@nats-io/jetstream";
import { millis, type Msg, type Subscription } from "@nats-io/nats-core";
import { StreamConfigError } from "../errors";
import { apiRequest, type JetStreamContext, streamsOf } from "../../client/jetstream/api";
import { tokensMatch } from "../../util/subjects";

/** Where a message is to go. */
export interface Address {
  readonly subject: string;
  /** The stream that the caller expects, if any. */
  readonly stream: string | undefined;
}

/** How long a resend is allowed to be on its way. */
const TRANSIT_MS = 5000;

/** What a look-up has found out about one stream. */
export class Route {
  /** The highest sequence that it is known to have given out. A lower one means that it is another stream. */
  lastSequence: number;
  readonly name: string;
  private readonly filters: string[][];

  constructor(private readonly info: StreamInfo) {
    this.name = info.config.name;
    this.filters = (info.config.subjects as string[] | undefined)?.map((each) => each.split(".")) ?? [];
    this.lastSequence = info.state.last_seq;
  }

  serves({ subject, stream }: Address): boolean {
    if (stream !== undefined) return stream === this.name;
    const tokens = subject.split(".");
    return this.filters.some((filter) => tokensMatch(filter, tokens));
  }

  /** Why a copy that is written now, `age` milliseconds after the first, might be stored beside it. */
  resendRisk(age: number): Error | undefined {
    const window = millis(this.info.config.duplicate_window ?? 0);
    if (age + Math.min(window / 2, TRANSIT_MS) < window) return undefined;
    const text = `has a 'duplicate_window' of ${window} ms, too short for a resend: raise it above the send's 'timeout'`;
    return new StreamConfigError(this.name, "duplicate_window", text);
  }

  /** Why it cannot take a message of this level, if it cannot. */
  refusal(persistent: boolean): Error | undefined {
    const { storage, no_ack } = this.info.config;
    if (no_ack) {
      return new StreamConfigError(
        this.name,
        "no_ack",
        "has 'no_ack', so it confirms nothing: turn that off",
      );
    }
    if (!persistent || storage === StorageType.File) return undefined;
    return new StreamConfigError(
      this.name,
      "storage",
      "has memory storage, and qos 'persistent' needs file storage: use a file stream, or qos 'non-persistent'",
    );
  }
}

const CHANGES = new Set(["CREATED", "UPDATED", "DELETED"]);

/** The file-backed streams that this connection sends to, for as long as nothing says that they have changed. */
export class Routes {
  /** Changes whenever a stream may have. A look-up during which it changes may be out of date. */
  version = 0;
  private readonly known = new Map<string, Route>();
  private readonly advisories = new Map<string, Subscription>();

  constructor(
    private readonly context: JetStreamContext,
    private readonly onLeader: (stream: string) => void,
  ) {}

  find(address: Address): Route | undefined {
    for (const route of this.known.values()) if (route.serves(address)) return route;
    return undefined;
  }

  isCurrent(route: Route): boolean {
    return this.known.get(route.name) === route;
  }

  forget(route: Route): void {
    if (this.isCurrent(route)) this.known.delete(route.name);
  }

  forgetAll(): void {
    this.version++;
    this.known.clear();
  }

  /** Nothing, if the stream changed meanwhile. A refusal is never kept: the stream may be reconfigured. */
  async lookUp({ subject, stream }: Address, timeout: number): Promise<Route | undefined> {
    const name = stream ?? (await streamsOf(this.context, subject, timeout))[0];
    const { version } = this;
    // Before the question, so that no change falls between the two.
    this.watch(name);
    try {
      const route = new Route(await apiRequest(this.context, `STREAM.INFO.${name}`, {}, timeout));
      if (version !== this.version) return undefined;
      if (!route.refusal(true)) this.known.set(name, route);
      return route;
    } finally {
      if (!this.known.has(name)) this.unwatch(name);
    }
  }

  private watch(name: string): void {
    if (this.advisories.has(name)) return;
    const callback = (error: Error | null, message: Msg): void => {
      // Without permission for advisories, a change is still noticed at a reconnect or a mismatched ack.
      if (error) return;
      const event = message.subject.split(".")[4];
      if (event === "LEADER_ELECTED") this.onLeader(name);
      if (!CHANGES.has(event)) return;
      this.version++;
      this.known.delete(name);
      if (event === "DELETED") this.unwatch(name);
    };
    this.advisories.set(
      name,
      this.context.core.subscribeCallback(`$JS.EVENT.ADVISORY.STREAM.*.${name}`, callback),
    );
  }

  private unwatch(name: string): void {
    this.advisories.get(name)?.unsubscribe();
    this.advisories.delete(name);
  }
}
