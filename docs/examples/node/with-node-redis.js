// hotsplit with node-redis: REDIS_URL=redis://127.0.0.1:7000 node with-node-redis.js

import { createCluster } from "redis";

import { runExample } from "./example.js";

const url = process.env.REDIS_URL;
if (!url) throw new Error("set REDIS_URL");

// node-redis needs no setting: it resends only after MOVED and ASK, which ran nothing.
const cluster = createCluster({ rootNodes: [{ url }] });
cluster.on("error", (error) => console.error(error));
await cluster.connect();

try {
  // The first argument chooses the shard, and `false` its primary.
  await runExample((name, key, ...args) => cluster.sendCommand(key, false, [name, key, ...args.map(String)]));
} finally {
  cluster.destroy();
}
