// Increments in each way that a Node client has, for the end-to-end test that loses a reply of each.
// Arguments: the library, cluster|standalone|sentinel, a URL, and the manual's settings as code.

import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";

const [library, mode, url, settings] = process.argv.slice(2);
const { hostname: host, port, username, password } = new URL(url);
const address = { host, port: Number(port) };
const load = createRequire(new URL("../../docs/examples/node/", import.meta.url));

/** @param {string} name */
const setting = (name) => new Function(`${settings}; return ${name};`)();

/**
 * `one` sends a command. `batch` sends several as a pipeline or a transaction, and fails if any of them does.
 * @typedef {object} Connection
 * @property {(words: string[]) => Promise<unknown>} one
 * @property {(commands: string[][], isTransaction: boolean) => Promise<unknown>} batch
 * @property {() => unknown} close
 */

/**
 * @param {boolean} enableAutoPipelining
 * @returns {Promise<Connection>}
 */
async function ioredis(enableAutoPipelining) {
  const { Cluster, Redis } = load("ioredis");
  const options = { ...setting(mode === "cluster" ? "clusterOptions" : "options"), enableAutoPipelining };
  let client;
  if (mode === "cluster") {
    client = new Cluster([url], { ...options, redisOptions: { ...options.redisOptions, username, password } });
  } else if (mode === "sentinel") {
    client = new Redis({ ...options, sentinels: [address], name: "main" });
  } else {
    client = new Redis(url, options);
  }
  client.on("error", () => {});
  return {
    one: (words) => client.call(...words),
    async batch(commands, isTransaction) {
      const batch = isTransaction ? client.multi() : client.pipeline();
      for (const words of commands) batch.call(...words);
      for (const [error] of await batch.exec()) if (error) throw error;
    },
    close: () => client.disconnect(),
  };
}

/** @returns {Promise<Connection>} */
async function nodeRedis() {
  const { createClient, createCluster, createSentinel } = load("redis");
  /** @type {Record<string, () => [any, (words: string[]) => unknown[]]>} */
  const modes = {
    standalone: () => [createClient({ url }), () => []],
    cluster: () => [
      createCluster({ rootNodes: [{ url }], defaults: { username, password } }),
      (words) => [words[1], false],
    ],
    sentinel: () => [
      createSentinel({ ...setting("sentinelOptions"), sentinelRootNodes: [address], name: "main" }),
      () => [false],
    ],
  };
  const [client, routing] = modes[mode]();
  client.on("error", () => {});
  await client.connect();
  return {
    one: (words) => client.sendCommand(...routing(words), words),
    batch(commands, isTransaction) {
      const batch = client.multi();
      for (const words of commands) batch.addCommand(...routing(words), words);
      return isTransaction ? batch.exec() : batch.execAsPipeline();
    },
    close: () => client.destroy(),
  };
}

// In cluster mode, hotsplit commands are refused in a transaction.
for (const way of ["single", "auto-pipeline", "pipeline", ...(mode === "cluster" ? [] : ["transaction"])]) {
  const connection = await (library === "ioredis" ? ioredis(way === "auto-pipeline") : nodeRedis());
  const key = `product:${library}:${way}`;
  await connection.one(["HOTSPLIT.INCRBY", key, "100"]);

  const commands = Array.from({ length: way === "single" ? 1 : 3 }, () => ["HOTSPLIT.INCRBY", key, "1"]);
  const calls = ["pipeline", "transaction"].includes(way)
    ? [connection.batch(commands, way === "transaction")]
    : commands.map(connection.one);
  const [first] = await Promise.allSettled(calls);
  console.log(key, commands.length, first.status === "rejected" ? "failed" : "succeeded");

  // The client must come back by itself. The test that runs this bounds the wait.
  while (!(await connection.one(["HOTSPLIT.COUNT", key]).catch(() => false))) await setTimeout(10);
  await connection.one(["HOTSPLIT.INCRBY", key, "100"]);
  await connection.close();
}
