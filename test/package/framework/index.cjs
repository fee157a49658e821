const { jetstream, jetstreamManager } = require("@nats-io/jetstream");
const { connect } = require("@nats-io/transport-node");

module.exports = { connect, jetstream, jetstreamManager };
