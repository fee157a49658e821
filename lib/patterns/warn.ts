import type { Log } from "../client/connection/log";
import type { ConsumerHandle } from "../client/jetstream/consumer/handle";

/** Writes a warning to the log or, without one, emits a process warning. */
export function warn(log: Log, text: string): void {
  if (log.info) log.info(`warning: ${text}`);
  else process.emitWarning(text, "NatsNativeWarning");
}

export function warnAbout({ context, name }: ConsumerHandle, problem: string): void {
  warn(context.core.log, `consumer ${name}: ${problem}`);
}
