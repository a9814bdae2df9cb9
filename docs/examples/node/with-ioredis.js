// hotsplit with ioredis: REDIS_URL=redis://127.0.0.1:7000 node with-ioredis.js

import { Cluster, Command, Redis } from "ioredis";

import { fullName, runExample } from "./example.js";

const { REDIS_URL: url, STANDALONE: isStandalone, KEY_PREFIX: keyPrefix } = process.env;
if (!url) throw new Error("set REDIS_URL");

// By default ioredis resends after a lost reply or CLUSTERDOWN, which can count an increment twice.
const options = { autoResendUnfulfilledCommands: false };
const clusterOptions = { retryDelayOnFailover: 0, retryDelayOnClusterDown: 0, redisOptions: options };

// A cluster signs in with a URL's user and password only at that one node.
const { username, password } = new URL(url);
const redisOptions = { ...options, username: decodeURIComponent(username), password: decodeURIComponent(password) };

const client = isStandalone
  ? new Redis(url, { ...options, keyPrefix })
  : new Cluster([url], { ...clusterOptions, redisOptions, keyPrefix });

try {
  await runExample(async (commandName, name, ...args) => {
    // ioredis knows the keys of built-in commands only. It gives any other no prefix, and a random node.
    const key = fullName(name, client.options.keyPrefix);
    const command = new Command(commandName, [key, ...args], { replyEncoding: "utf8" });
    command.getKeys = () => [key];
    return client.sendCommand(command);
  });
} finally {
  client.disconnect();
}
