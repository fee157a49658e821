/** A stream cannot give what was asked of it. The message says what to change. */
export class StreamConfigError extends Error {
  constructor(
    readonly stream: string,
    /** The stream's setting at fault. */
    readonly setting:
      "storage" | "no_ack" | "retention" | "deny_delete" | "duplicate_window" | "subject_transform",
    message: string,
  ) {
    super(`stream ${stream} ${message}`);
    this.name = "StreamConfigError";
  }
}
