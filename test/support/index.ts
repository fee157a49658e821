export * from "./certificates.js";
export { cleanup, scoped, tempDir, unusedPort } from "./cleanup.js";
export * from "./cluster.js";
export * from "./fixture.js";
export * from "./mock-server.js";
export * from "./proxy.js";
export * from "./server.js";
export * from "./topologies.js";
export * from "./until.js";
