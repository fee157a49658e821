// Measurements inside a client's process.
import { existsSync, readFileSync } from "node:fs";
import { monitorEventLoopDelay, performance } from "node:perf_hooks";

const SCHEDSTAT = `/proc/self/task/${process.pid}/schedstat`;

/** Microseconds that the JS thread has run for: by the kernel's count on Linux, else as the event loop sees it. */
function jsThreadTime() {
  if (!existsSync(SCHEDSTAT)) return performance.eventLoopUtilization().active * 1000;
  return Number(readFileSync(SCHEDSTAT, "utf8").split(" ")[0]) / 1000;
}

/** Starts to measure. The result ends it, given how many messages there were. */
export function startCosts() {
  const before = { jsThread: jsThreadTime(), cpu: process.cpuUsage(), time: performance.now() };
  return (/** @type {number} */ count) => {
    const seconds = (performance.now() - before.time) / 1000;
    const { user, system } = process.cpuUsage(before.cpu);
    return {
      rate: count / seconds,
      jsThread: (jsThreadTime() - before.jsThread) / count,
      cpu: (user + system) / count,
      rss: peakRss(),
    };
  };
}

/** In MiB. On Linux, maxRSS starts from that of the parent. */
function peakRss() {
  const status = existsSync("/proc/self/status") ? readFileSync("/proc/self/status", "utf8") : "";
  return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS) / 1024;
}

/** Starts a 1 ms timer. The result ends it, and gives the longest gap between its ticks. */
export function startTimers() {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  let last = performance.now();
  let gap = 0;
  const tick = () => {
    const now = performance.now();
    gap = Math.max(gap, now - last);
    last = now;
  };
  const timer = setInterval(tick, 1);
  return () => {
    tick();
    clearInterval(timer);
    delay.disable();
    return { gap, loopDelay: delay.percentile(99) / 1e6 };
  };
}

/** @param {Float64Array} samples */
export function percentiles(samples) {
  const sorted = samples.slice().sort();
  const at = (/** @type {number} */ share) => sorted[Math.floor(sorted.length * share)];
  return { p50: at(0.5), p99: at(0.99), p999: at(0.999) };
}

/** @param {number[]} values */
export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/** @param {number} micros */
export function spin(micros) {
  for (const end = performance.now() + micros / 1000; performance.now() < end;);
}

const stamp = new Float64Array(1);
const stampBytes = new Uint8Array(stamp.buffer);

/**
 * When pacer.c was due to publish a payload, by `sharedNow`'s clock.
 * @param {Uint8Array} payload
 */
export function dueTimeOf(payload) {
  for (let index = 0; index < stampBytes.length; index++) stampBytes[index] = payload[index];
  return stamp[0];
}

/** Microseconds on a clock that all processes share. */
export const sharedNow = () => Number(process.hrtime.bigint()) / 1000;
