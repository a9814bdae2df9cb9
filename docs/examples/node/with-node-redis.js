// hotsplit with node-redis: REDIS_URL=redis://127.0.0.1:7000 node with-node-redis.js

import { createClient, createCluster } from "redis";

import { fullName, runExample } from "./example.js";

const { REDIS_URL: url, STANDALONE: isStandalone, KEY_PREFIX: keyPrefix } = process.env;
if (!url) throw new Error("set REDIS_URL");

// A cluster signs in with a URL's user and password only to discover the nodes.
const { username, password } = new URL(url);
const defaults = { username: decodeURIComponent(username), password: decodeURIComponent(password) };

// node-redis needs no setting: it resends only after MOVED and ASK, which ran nothing.
const client = isStandalone
  ? createClient({ url, keyPrefix })
  : createCluster({ rootNodes: [{ url }], defaults, keyPrefix });
client.on("error", (error) => console.error(error));
await client.connect();

try {
  await runExample((command, name, ...args) => {
    // sendCommand sends its words as they are, with no prefix.
    const key = fullName(name, client._keyPrefix);
    const words = [command, key, ...args.map(String)];
    // For a cluster, the first argument chooses the shard, and `false` its primary.
    return "masters" in client ? client.sendCommand(key, false, words) : client.sendCommand(words);
  });
} finally {
  client.destroy();
}
