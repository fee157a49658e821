export type { DeadLetterContext } from "./diagnostics";
export type { RedriveOptions, RedriveResult } from "./redrive";
