import type { Worker } from "./types";

/**
 * The consumers that a group works on, which its members may share for a moment. A worker that starts on one is passed
 * to its function before any handler runs.
 */
export const grouped = new WeakMap<object, (worker: Worker) => void>();
