// Loopback ports that stay ours while nothing listens on them, as when a server restarts.
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

// Below every system's ephemeral range, so the kernel never hands one of them to someone else.
const FIRST_PORT = 15_000;
const END_PORT = 32_000;
const ATTEMPTS = 200;

/**
 * The reservation is a UDP socket on the same number. Every process that reserves this way respects
 * it, it leaves the TCP port free, and it ends with its process.
 * @returns {Promise<{ port: number, release: () => void }>}
 */
export async function reservePort() {
  for (let attempt = 1; ; attempt++) {
    const port = randomInt(FIRST_PORT, END_PORT);
    const lock = createSocket("udp4").unref();
    try {
      await once(lock.bind(port, "127.0.0.1"), "listening");
      const probe = createServer().listen(port, "127.0.0.1");
      await once(probe, "listening");
      await once(probe.close(), "close");
      return { port, release: () => void lock.close() };
    } catch (cause) {
      lock.close();
      if (attempt === ATTEMPTS) throw new Error("Cannot find a free port on 127.0.0.1.", { cause });
    }
  }
}
