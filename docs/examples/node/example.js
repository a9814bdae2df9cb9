// A counter, a hot value, a coupon grab and a leaderboard. Run with-ioredis.js or with-node-redis.js.

import { randomInt, randomUUID } from "node:crypto";

import { rowOfId, rowOfMember } from "./placement.js";

/**
 * A key as the application names it, or a sub-key as the server gave it.
 * @typedef {string | { subKey: string }} Name
 */

/**
 * Sends a command to the shard of its key, and never again once it may have run.
 * @typedef {(command: string, name: Name, ...args: (string | number)[]) => Promise<unknown>} Send
 */

/**
 * The name on the server. A sub-key is made from the prefixed key, so it must not get the prefix again.
 * @param {Name} name
 * @param {string | Buffer} [keyPrefix]
 */
export function fullName(name, keyPrefix = "") {
  return typeof name === "string" ? `${keyPrefix}${name}` : name.subKey;
}

/**
 * A key's sub-keys. Keep them, and ask again now and then: an outdated plan is only slower.
 * @param {Send} send
 * @param {string} key
 */
async function planOf(send, key) {
  const rows = /** @type {[string, number, string, string][]} */ (await send("HOTSPLIT.PLAN", key));
  const names = rows.map(([subKey]) => ({ subKey }));
  return {
    any: () => names[randomInt(names.length)],
    /** @param {string | number} id */
    forId: (id) => names[rowOfId(Buffer.from(String(id)), names.length)],
    /** @param {string} name */
    forMember: (name) => names[rowOfMember(Buffer.from(name), names.length)],
  };
}

/** @typedef {(send: Send, key: string) => Promise<void>} Job */

/** @type {Job} */
async function counter(send, key) {
  const plan = await planOf(send, key);
  for (let userId = 0; userId < 100; userId++) {
    await send("HOTSPLIT.INCRBY", plan.forId(userId), 1, "EX", 60);
  }
  console.log(`views: ${await send("HOTSPLIT.COUNT", plan.any())}`);
}

/** @type {Job} */
async function hotValue(send, key) {
  const plan = await planOf(send, key);
  for (const text of ["old", "new"]) {
    await send("HOTSPLIT.SET", key, text, "EX", 60);
    const reads = await Promise.all(Array.from({ length: 100 }, () => send("HOTSPLIT.GET", plan.any())));
    console.log("page:", ...new Set(reads));
  }
}

/** @type {Job} */
async function couponGrab(send, key) {
  await send("HOTSPLIT.STOCK", key, 10, "EX", 60);
  const plan = await planOf(send, key);
  const buyers = Array.from({ length: 30 }, (_, number) => `buyer:${number}`);
  // The order id makes a claim safe to send again, if its reply is lost.
  const replies = await Promise.all(
    buyers.map((buyer) => send("HOTSPLIT.CLAIM", plan.forMember(buyer), buyer, "order:1")),
  );
  const [granted, soldOut] = ["GRANTED", "SOLDOUT"].map((word) => replies.filter((reply) => reply === word));
  console.log(`coupons: ${granted.length} granted, ${soldOut.length} sold out`);
}

/** @type {Job} */
async function leaderboard(send, key) {
  const plan = await planOf(send, key);
  for (let points = 0; points < 30; points++) {
    const player = `player:${points}`;
    await send("HOTSPLIT.ZINCRBY", plan.forMember(player), points, player, "EX", 60);
  }
  const top = /** @type {string[]} */ (await send("HOTSPLIT.ZRANGE", plan.any(), 0, 2, "REV"));
  console.log("top:", ...top);
}

/** @param {Send} send */
export async function runExample(send) {
  const prefix = `example:${randomUUID()}`;
  await counter(send, `${prefix}:views`);
  await hotValue(send, `${prefix}:page`);
  await couponGrab(send, `${prefix}:coupons`);
  await leaderboard(send, `${prefix}:scores`);
}
