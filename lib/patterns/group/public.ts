export type { Group, GroupHealth, GroupOptions } from "./types";
