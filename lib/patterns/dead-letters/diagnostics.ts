import { tracingChannel } from "node:diagnostics_channel";
import type { ProcessContext } from "../../client/jetstream/diagnostics";

/** The context of the tracing channel `nats-native:dead-letter`: one attempt to store a message's copy. */
export interface DeadLetterContext extends Omit<ProcessContext, "around"> {
  subject: string;
}

export const deadLetterChannel = tracingChannel<unknown, DeadLetterContext>("nats-native:dead-letter");
