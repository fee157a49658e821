import { once } from "node:events";
import { MessageChannel, Worker } from "node:worker_threads";
import { cleanup, unusedPort } from "./cleanup.js";
import { TcpProxy } from "./tcp-proxy.mjs";

export type { TcpProxy };

export interface ProxyOptions {
  /** False saves the memory of recording a heavy load. */
  record?: boolean;
}

/** A TcpProxy whose methods all return promises. */
export type ThreadedProxy = {
  [Key in keyof TcpProxy]: TcpProxy[Key] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : TcpProxy[Key];
};

/** A proxy to a loopback port. It runs on this thread, so it halts while this thread is blocked. */
export async function startProxy(target: { port: number }, options: ProxyOptions = {}): Promise<TcpProxy> {
  const { record = true } = options;
  const proxy = new TcpProxy({ port: await unusedPort(), targetPort: target.port, record });
  cleanup(() => proxy.close());
  await proxy.accept();
  return proxy;
}

/** The same proxy on a thread of its own, for tests that block this one, as `ackSync` does. */
export async function startThreadedProxy(
  target: { port: number },
  { record = true }: ProxyOptions = {},
): Promise<ThreadedProxy> {
  const port = await unusedPort();
  const worker = new Worker(new URL("proxy-worker.mjs", import.meta.url), {
    workerData: { port, targetPort: target.port, record },
    execArgv: [],
  });
  cleanup(() => worker.terminate());

  async function call(method: string, args: unknown[]): Promise<unknown> {
    const { port1, port2: reply } = new MessageChannel();
    worker.postMessage({ method, args, reply }, [reply]);
    const [{ value, error }] = await once(port1, "message");
    port1.close();
    if (error) throw error;
    return value;
  }

  const methods = Object.getOwnPropertyNames(TcpProxy.prototype)
    .filter((name) => name !== "constructor")
    .map((name) => [name, (...args: unknown[]) => call(name, args)]);
  const proxy: ThreadedProxy = { port, url: `nats://127.0.0.1:${port}`, ...Object.fromEntries(methods) };
  await proxy.accept();
  return proxy;
}
