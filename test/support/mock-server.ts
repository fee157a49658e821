import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { cleanup, unusedPort } from "./cleanup.js";
import { until } from "./until.js";

/** One operation from a client. Fields that it does not have are undefined. */
export interface Command {
  /** In capitals: CONNECT, PING, PONG, SUB, UNSUB, PUB or HPUB. */
  op: string;
  /** The control line, without its CRLF. */
  line: string;
  subject?: string;
  reply?: string;
  queue?: string;
  sid?: string;
  headers?: string;
  data?: Buffer;
}

export interface Delivery {
  subject: string;
  sid: string | number | undefined;
  reply?: string;
  /** The whole block, from "NATS/1.0" to the empty line. */
  headers?: string | Uint8Array;
  data?: string | Uint8Array;
}

export interface MockOptions {
  /** Fields to add to the greeting INFO, or false to send none. */
  info?: Record<string, unknown> | false;
  onConnection?: (client: MockClient) => void;
  /** Sees each command first. Returning false stops the default answer, which is PONG to a PING. */
  onCommand?: (command: Command, client: MockClient) => unknown;
}

/** The bytes of a well-formed MSG or HMSG, to send as they are or after damaging them. */
export function messageFrame({ subject, sid, reply, headers, data = "" }: Delivery): Buffer {
  const head = Buffer.from(headers ?? "");
  const body = Buffer.concat([head, Buffer.from(data)]);
  const sizes = headers === undefined ? [body.length] : [head.length, body.length];
  const line = [headers === undefined ? "MSG" : "HMSG", subject, sid, ...(reply ? [reply] : []), ...sizes];
  return Buffer.concat([Buffer.from(`${line.join(" ")}\r\n`), body, Buffer.from("\r\n")]);
}

/** Gives the first command and its length in bytes, once all of it is there. */
function parseCommand(bytes: Buffer): [Command, number] | undefined {
  const lineEnd = bytes.indexOf("\r\n");
  if (lineEnd < 0) return undefined;
  const line = bytes.toString("utf8", 0, lineEnd);
  const [word, ...args] = line.trim().split(/[ \t]+/);
  const op = word.toUpperCase();
  const start = lineEnd + 2;

  if (op === "SUB") return [{ op, line, subject: args.shift(), sid: args.pop(), queue: args[0] }, start];
  if (op === "UNSUB") return [{ op, line, sid: args[0] }, start];
  if (op !== "PUB" && op !== "HPUB") return [{ op, line }, start];

  const end = start + Number(args.pop());
  const headersEnd = start + (op === "HPUB" ? Number(args.pop()) : 0);
  if (!(start <= headersEnd && headersEnd <= end)) throw new Error(`The client sent bad sizes: ${line}`);
  if (bytes.length < end + 2) return undefined;
  const headers = op === "HPUB" ? bytes.toString("utf8", start, headersEnd) : undefined;
  return [
    { op, line, subject: args[0], reply: args[1], headers, data: bytes.subarray(headersEnd, end) },
    end + 2,
  ];
}

/** The mock's end of one connection. */
export class MockClient {
  readonly commands: Command[] = [];
  readonly #taken = new Set<Command>();
  readonly #chunks: Buffer[] = [];
  #unparsed: Buffer = Buffer.alloc(0);

  constructor(
    readonly socket: Socket,
    onCommand: MockOptions["onCommand"],
  ) {
    socket.on("error", () => {}); // A client may well reset the connection; `closed` shows it.
    socket.on("data", (chunk) => {
      this.#chunks.push(chunk);
      this.#unparsed = Buffer.concat([this.#unparsed, chunk]);
      for (let parsed; (parsed = parseCommand(this.#unparsed));) {
        const [command, length] = parsed;
        this.#unparsed = this.#unparsed.subarray(length);
        this.commands.push(command);
        if (onCommand?.(command, this) !== false && command.op === "PING") this.send("PONG\r\n");
      }
    });
  }

  get closed(): boolean {
    return this.socket.destroyed;
  }

  /** Every byte from the client, whether or not it parsed. */
  bytes(): Buffer {
    return Buffer.concat(this.#chunks);
  }

  /** Waits for the earliest such command that no earlier call has given. */
  next(op: string, matches: (command: Command) => boolean = () => true): Promise<Command> {
    const take = () => {
      const found = this.commands.find((each) => each.op === op && !this.#taken.has(each) && matches(each));
      if (found) this.#taken.add(found);
      return found;
    };
    const what = () => `${op}; the client sent:\n${this.commands.map(({ line }) => line).join("\n")}`;
    return until(take, { interval: 2, what });
  }

  send(raw: string | Uint8Array): void {
    this.socket.write(raw);
  }

  sendInfo(fields: Record<string, unknown> = {}): void {
    const info = {
      server_id: "MOCK",
      server_name: "mock",
      version: "2.10.27",
      proto: 1,
      host: "127.0.0.1",
      port: this.socket.localPort,
      headers: true,
      max_payload: 1024 * 1024,
      client_id: 1,
      ...fields,
    };
    this.send(`INFO ${JSON.stringify(info)}\r\n`);
  }

  deliver(delivery: Delivery): void {
    this.send(messageFrame(delivery));
  }

  /** Closes after what has been sent. */
  close(): void {
    this.socket.end();
  }
}

export interface MockServer {
  port: number;
  url: string;
  clients: MockClient[];
  /** Waits for a connection: the first by default, 1 for the first reconnect, and so on. */
  client(index?: number): Promise<MockClient>;
}

/** A server that greets and answers PING, and otherwise sends only what the test tells it to. */
export async function startMockServer(options: MockOptions = {}): Promise<MockServer> {
  const { info = {}, onConnection, onCommand } = options;
  const port = await unusedPort();
  const clients: MockClient[] = [];
  const listener = createServer({ noDelay: true }, (socket) => {
    const client = new MockClient(socket, onCommand);
    clients.push(client);
    if (info) client.sendInfo(info);
    onConnection?.(client);
  });
  cleanup(() => {
    listener.close();
    for (const { socket } of clients) socket.destroy();
  });
  await once(listener.listen(port, "127.0.0.1"), "listening");
  return {
    port,
    url: `nats://127.0.0.1:${port}`,
    clients,
    client: (index = 0) => until(() => clients[index], { interval: 2, what: `connection ${index}` }),
  };
}
