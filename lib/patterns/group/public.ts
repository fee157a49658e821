export type { Group } from "./types";
