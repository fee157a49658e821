export type { DeadLetterContext } from "./diagnostics";
export type { DeadLetter } from "./letter";
export type { ConsumerRedriveOptions, DeadLetterOptions, RedriveOptions, RedriveResult } from "./redrive";
