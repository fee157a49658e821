// A stand-in for the server that costs next to nothing, to show a client's own ceiling. It answers each pull with
// frames recorded from the real one, and counts the acks.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { STREAM } from "./scenarios.mjs";

/** The sid in the recording. A client's first subscription is for replies, and its second for messages. */
const SID = "2";

/**
 * @typedef {object} Recording
 * @property {string} info The INFO line.
 * @property {string} consumer The consumer's info, as JSON.
 * @property {Buffer} frames
 * @property {number[]} starts Where each frame starts, and where the last ends.
 */

/**
 * Pulls everything from a consumer of the real server.
 * @param {number} port
 * @param {object} consumer Its info.
 * @param {number} total
 * @returns {Promise<Recording>}
 */
export async function record(port, consumer, total) {
  const socket = connect(port, "127.0.0.1");
  const [info] = await once(socket, "data");
  socket.write(`CONNECT {"verbose":false}\r\nSUB recording ${SID}\r\n`);
  const pull = () => socket.write(`PUB $JS.API.CONSUMER.MSG.NEXT.${STREAM}.c0 recording 5\r\n10000\r\n`);
  pull();

  /** @type {string[]} */
  const frames = [];
  let text = "";
  for await (const chunk of socket) {
    text += chunk.toString("latin1");
    let end = 0;
    for (const match of text.matchAll(/MSG .*\r\nx+\r\n/g)) {
      if (frames.push(match[0]) % 10_000 === 0) pull();
      end = match.index + match[0].length;
    }
    text = text.slice(end);
    if (frames.length >= total) break;
  }
  const starts = [0];
  for (const frame of frames) starts.push(starts[starts.length - 1] + frame.length);
  return {
    info: String(info),
    consumer: JSON.stringify(consumer),
    frames: Buffer.from(frames.join(""), "latin1"),
    starts,
  };
}

/**
 * Serves one client.
 * @param {Recording} recording
 */
export async function startReplay({ info, consumer, frames, starts }) {
  let acks = 0;
  const server = createServer({ noDelay: true }, (socket) => {
    let text = "";
    let sent = 0;
    const reply = (/** @type {string} */ subject, /** @type {string} */ body) =>
      socket.write(`MSG ${subject} 1 ${Buffer.byteLength(body)}\r\n${body}\r\n`);
    socket.on("error", () => {}).write(info);
    socket.on("data", (chunk) => {
      text += chunk.toString("latin1");
      let at = 0;
      for (let lineEnd; (lineEnd = text.indexOf("\r\n", at)) >= 0;) {
        const publish = text.startsWith("PUB ", at);
        const end = publish ? text.indexOf("\r\n", lineEnd + 2) : lineEnd;
        if (end < 0) break;
        const ack = publish && text.startsWith("$JS.ACK", at + 4);
        if (ack) acks++;
        // A plain ack has no reply subject, so its first space is its last.
        if (!ack || text.indexOf(" ", at + 4) !== lineEnd - 2) {
          const [op, subject, inbox] = text.slice(at, lineEnd).split(" ");
          if (op === "PING") socket.write("PONG\r\n");
          else if (ack) reply(inbox, "");
          else if (publish && subject.includes(".CONSUMER.INFO.")) reply(inbox, consumer);
          else if (publish) {
            const last = Math.min(sent + JSON.parse(text.slice(lineEnd + 2, end)).batch, starts.length - 1);
            socket.write(frames.subarray(starts[sent], starts[last]));
            sent = last;
          }
        }
        at = end + 2;
      }
      text = text.slice(at);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `127.0.0.1:${port}`, acks: () => acks, close: () => server.close() };
}
