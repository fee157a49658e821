const { scenario } = require("./scenario.cjs");

scenario(require("nats-native")).then(console.log);
