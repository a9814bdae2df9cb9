// hotsplit with ioredis: REDIS_URL=redis://127.0.0.1:7000 node with-ioredis.js

import { Cluster, Command } from "ioredis";

import { runExample } from "./example.js";

const url = process.env.REDIS_URL;
if (!url) throw new Error("set REDIS_URL");

// By default ioredis resends after a lost reply or CLUSTERDOWN, which can count an increment twice.
// A delay of 0 turns each off. Leave clusterNodeRetryStrategy unset: a node that reconnects resends too.
const cluster = new Cluster([url], { retryDelayOnFailover: 0, retryDelayOnClusterDown: 0 });

try {
  await runExample(async (name, key, ...args) => {
    const command = new Command(name, [key, ...args], { replyEncoding: "utf8" });
    // ioredis knows the keys of built-in commands only, and sends any other command to a random node.
    command.getKeys = () => [key];
    return cluster.sendCommand(command);
  });
} finally {
  cluster.disconnect();
}
