"""Runs the programs of docs/examples against the cluster at REDIS_URL, which it pauses and empties."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
import unittest
from pathlib import Path
from typing import Any

from redis import Redis
from redis.cluster import RedisCluster

from placement import row_of_id, row_of_member

ROOT = Path(__file__).parents[2]
VECTORS = json.loads((ROOT / "client/test-vectors.json").read_text())
PATIENCE_S = 60
EXAMPLES = {
    "redis-py": [sys.executable, "docs/examples/python/example.py"],
    "ioredis": ["node", "docs/examples/node/with-ioredis.js"],
    "node-redis": ["node", "docs/examples/node/with-node-redis.js"],
}
OUTPUT = """\
views: 100
page: old
page: new
coupons: 10 granted, 20 sold out
top: player:29 player:28 player:27
"""


def ask(client: Redis | RedisCluster, *words: str | bytes | int) -> Any:
    return client.execute_command(*words)  # type: ignore[no-untyped-call]


def calls(node: Redis, command: str) -> int:
    return int(ask(node, "INFO", "commandstats").get(f"cmdstat_{command}", {}).get("calls", 0))


class Examples(unittest.TestCase):
    def setUp(self) -> None:
        self.cluster = self.enterContext(RedisCluster.from_url(os.environ["REDIS_URL"]))
        self.nodes = [self.enterContext(Redis(node.host, node.port)) for node in self.cluster.get_primaries()]

    def everywhere(self, *words: str | int) -> None:
        for node in self.nodes:
            ask(node, *words)

    def test_rows_match_the_vectors(self) -> None:
        for case in VECTORS["row_of_id"]:
            self.assertEqual(row_of_id(bytes.fromhex(case["id"]), case["rows"]), case["row"], case)
        for case in VECTORS["row_of_member"]:
            self.assertEqual(row_of_member(bytes.fromhex(case["name"]), case["rows"]), case["row"], case)

    def test_the_server_agrees_with_the_vectors(self) -> None:
        sub_keys = {(case["key"], case["slot"]): case["sub_key"] for case in VECTORS["sub_key"]}
        for case in VECTORS["slot"]:
            key = bytes.fromhex(case["name"])
            self.assertEqual(ask(self.nodes[0], "CLUSTER", "KEYSLOT", key), case["slot"], case)
            first_row = ask(self.cluster, "HOTSPLIT.PLAN", key)[0]
            self.assertEqual(first_row[0].hex(), sub_keys[case["name"], case["slot"]], case)

    def test_calls_go_straight_to_the_right_shard(self) -> None:
        # A sub-key spells a hash tag's brace differently, so it does not start with the last prefix.
        for (name, program), prefix in itertools.product(EXAMPLES.items(), ("", "shop:", "{shop}:")):
            with self.subTest(name, prefix=prefix):
                self.everywhere("FLUSHALL")
                self.everywhere("CONFIG", "RESETSTAT")
                env = os.environ | {"KEY_PREFIX": prefix}
                output = subprocess.check_output(program, cwd=ROOT, env=env, text=True, timeout=PATIENCE_S)
                self.assertEqual(output, OUTPUT)
                for node in self.nodes:
                    self.assertNotIn("errorstat_MOVED", ask(node, "INFO", "errorstats"))
                    self.assertGreater(calls(node, "hotsplit.get"), 0)
                    self.assertGreater(calls(node, "hotsplit.incrby"), 0)
                self.assert_routed_by_hash(f"{prefix}example:*:coupons", "buyer", "hotsplit.claim")
                self.assert_routed_by_hash(f"{prefix}example:*:scores", "player", "hotsplit.zincrby")

    def assert_routed_by_hash(self, pattern: str, member_prefix: str, command: str) -> None:
        """Each node got as many calls as the module says it has members."""
        [key] = [key for node in self.nodes for key in ask(node, "KEYS", pattern)]
        members = [f"{member_prefix}:{number}" for number in range(30)]
        owners = [ask(self.cluster, "HOTSPLIT.PLAN", key, "ID", member)[0][3] for member in members]
        for node in self.nodes:
            self.assertEqual(calls(node, command), owners.count(ask(node, "CLUSTER", "MYID")), command)

    def test_a_pipeline_with_the_manuals_settings_follows_redirects(self) -> None:
        manual = (ROOT / "docs/other-languages.md").read_text()
        [settings] = re.findall(r"### redis-py\n.*?```python\n(.*?)```", manual, re.DOTALL)
        defined: dict[str, Any] = {}
        exec(settings, defined)
        self.everywhere("FLUSHALL")
        with RedisCluster.from_url(os.environ["REDIS_URL"], **defined["options"]) as cluster:
            pipeline = cluster.pipeline()
            for node in cluster.get_primaries():
                pipeline.execute_command("HOTSPLIT.INCRBY", "views", 1, target_nodes=node)
            pipeline.execute()
        self.assertEqual(ask(self.cluster, "HOTSPLIT.COUNT", "views"), len(self.nodes))

    def test_an_increment_is_not_resent_when_its_connection_drops(self) -> None:
        for name, program in EXAMPLES.items():
            with self.subTest(name):
                self.everywhere("CONFIG", "RESETSTAT")
                self.everywhere("CLIENT", "PAUSE", PATIENCE_S * 1000, "WRITE")
                with subprocess.Popen(program, cwd=ROOT, stderr=subprocess.DEVNULL) as example:
                    try:
                        try:
                            self.drop_waiting_increment()
                        finally:
                            self.everywhere("CLIENT", "UNPAUSE")
                        self.assertNotEqual(example.wait(PATIENCE_S), 0)
                    finally:
                        example.kill()
                self.assertEqual(sum(calls(node, "hotsplit.incrby") for node in self.nodes), 0)

    def drop_waiting_increment(self) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            for node in self.nodes:
                for client in ask(node, "CLIENT LIST"):
                    if client["cmd"] == "hotsplit.incrby" and "b" in client["flags"]:
                        ask(node, "CLIENT", "KILL", "ID", client["id"])
                        return
            time.sleep(0.01)
        self.fail("the example sent no increment")
