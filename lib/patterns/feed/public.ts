export type { Feed, FeedMessage, FeedMessageType, FeedOptions, FeedStatus } from "./types";
