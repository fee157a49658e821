import type { ConsumerHandle } from "../client/jetstream/consumer/handle";

/** For what must not go unseen: it goes to the log or, without one, is a process warning. */
export function warn({ context, name }: ConsumerHandle, problem: string): void {
  const { log } = context.core;
  const text = `consumer ${name}: ${problem}`;
  if (log.info) log.info(`warning: ${text}`);
  else process.emitWarning(text, "NatsNativeWarning");
}
