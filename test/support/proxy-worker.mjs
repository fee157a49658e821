// Runs a TcpProxy for startThreadedProxy. Each call brings the port on which to answer it.
import { parentPort, workerData } from "node:worker_threads";
import { TcpProxy } from "./tcp-proxy.mjs";

const proxy = new TcpProxy(workerData);
parentPort?.on("message", async ({ method, args, reply }) => {
  try {
    reply.postMessage({ value: await Reflect.get(proxy, method).apply(proxy, args) });
  } catch (error) {
    reply.postMessage({ error });
  }
});
