import { connect, jetstream, jetstreamManager } from "nats-native";
import { scenario } from "./scenario.cjs";

console.log(await scenario({ connect, jetstream, jetstreamManager }));
