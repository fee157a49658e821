export type { DedupeOption, DedupeOptions, StoredDedupeOptions } from "./options";
