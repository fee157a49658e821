// The limit of latency in Node: a socket with one message in flight, so that a read is a message and needs no parser.
import { once } from "node:events";
import { connect } from "node:net";
import { performance } from "node:perf_hooks";
import { percentiles } from "../meter.mjs";
import { ECHO, payloadOf, STREAM, SUBJECT, warmUpOf } from "../work.mjs";

/**
 * @param {import("../work.mjs").Work} work Of the kind "latency" or "request".
 * @param {string} url
 */
export async function bareSocket(work, url) {
  const samples = new Float64Array(work.count + warmUpOf(work));
  const payload = payloadOf(work).toString();
  const acks = work.kind === "latency";
  const publish = `PUB ${acks ? SUBJECT : `${ECHO} inbox`} ${payload.length}\r\n${payload}\r\n`;
  const batch = String(samples.length);
  const pull = `PUB $JS.API.CONSUMER.MSG.NEXT.${STREAM}.c0 inbox ${batch.length}\r\n${batch}\r\n`;

  const socket = connect({ host: "127.0.0.1", port: Number(url.split(":").at(-1)), noDelay: true });
  await once(socket, "data");
  socket.write(`CONNECT {"verbose":false}\r\nSUB inbox 1\r\n${acks ? pull : ""}PING\r\n`);
  await once(socket, "data");

  let seen = 0;
  let sent = performance.now();
  socket.write(publish);
  socket.on("data", (chunk) => {
    if (chunk.length < payload.length) return; // The server's PING.
    samples[seen++] = (performance.now() - sent) * 1000;
    // The ack's subject is all that is looked for. The ack leaves in one write with the next publish.
    const at = acks ? chunk.indexOf("$") : 0;
    const ack = acks ? `PUB ${chunk.toString("latin1", at, chunk.indexOf(" ", at))} 0\r\n\r\n` : "";
    sent = performance.now();
    if (seen < samples.length) socket.write(ack + publish);
    else socket.end(ack);
  });
  await once(socket, "close");
  if (seen !== samples.length) throw new Error(`${seen} messages came, not ${samples.length}`);
  return percentiles(samples.subarray(warmUpOf(work)));
}
