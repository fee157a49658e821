import { expect, test, vi } from "vitest";
import { WebSocket } from "ws";
import { cleanup, startWebSocketServer } from "../support/index.js";
import { onBoth } from "./clients.js";

// For nats.js on Node 20, which has none.
vi.stubGlobal("WebSocket", WebSocket);
const wsFactory = async (url: string) => ({ socket: new WebSocket(url) as never, encrypted: false });

test.each([
  ["its own socket", "1MB", 5000, {}],
  ["a wsFactory's socket", "1MB", 5000, { wsFactory }],
  ["a low max_payload", "64KB", 500, {}],
])("a burst of publishes reaches a server with compression: %s", async (_, limit, count, options) => {
  const config = `max_payload: ${limit}`;
  const server = await startWebSocketServer({ jetstream: false, settings: "compression: true", config });
  const arrived = await onBoth(async (client) => {
    const nc = await client.wsconnect({ servers: server.ws.url, reconnect: false, ...options });
    cleanup(() => nc.close());
    let inOrder = 0;
    nc.subscribe("burst", { callback: (_, m) => void (parseInt(m.string()) === inOrder && inOrder++) });
    for (let n = 0; n < count; n++) {
      nc.publish("burst", String(n).padEnd(1000));
    }
    await nc.flush();
    return inOrder;
  });
  expect(arrived).toBe(count);
});
