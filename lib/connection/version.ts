/** How this client names itself to the server. A test keeps the version equal to the package's. */
export const CLIENT = { lang: "nats-native", version: "0.1.0" };
