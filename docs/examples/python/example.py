"""hotsplit with redis-py: REDIS_URL=redis://127.0.0.1:7000 python example.py"""

import os
import random
import uuid
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterPipeline, RedisCluster
from redis.exceptions import AskError, MovedError, TryAgainError
from redis.retry import Retry

from placement import row_of_id, row_of_member

# By default redis-py resends after a lost reply or CLUSTERDOWN, which can count an increment twice.
# With no retries it still follows MOVED and ASK, and repeats after TRYAGAIN: those ran nothing.
options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0)}
# A cluster's pipeline resends after the errors of this list, whatever `retry` says.
ClusterPipeline.ERRORS_ALLOW_RETRY = (MovedError, AskError, TryAgainError)  # type: ignore[assignment]

connect = Redis.from_url if os.environ.get("STANDALONE") else RedisCluster.from_url
client = connect(os.environ["REDIS_URL"], decode_responses=True, **options)


def send(command: str, key: str, *arguments: str | int) -> Any:
    return client.execute_command(command, key, *arguments)  # type: ignore[no-untyped-call]


class Plan:
    """A key's sub-keys. Keep it, and make a new one now and then: an outdated plan is only slower."""

    def __init__(self, key: str) -> None:
        self.sub_keys: list[str] = [row[0] for row in send("HOTSPLIT.PLAN", key)]

    def any(self) -> str:
        return random.choice(self.sub_keys)

    def for_id(self, business_id: int | str) -> str:
        return self.sub_keys[row_of_id(str(business_id).encode(), len(self.sub_keys))]

    def for_member(self, name: str) -> str:
        return self.sub_keys[row_of_member(name.encode(), len(self.sub_keys))]


def counter(key: str) -> None:
    plan = Plan(key)
    for user_id in range(100):
        send("HOTSPLIT.INCRBY", plan.for_id(user_id), 1, "EX", 60)
    print("views:", send("HOTSPLIT.COUNT", plan.any()))


def hot_value(key: str) -> None:
    plan = Plan(key)
    for text in ("old", "new"):
        send("HOTSPLIT.SET", key, text, "EX", 60)
        print("page:", *{send("HOTSPLIT.GET", plan.any()) for _ in range(100)})


def coupon_grab(key: str) -> None:
    send("HOTSPLIT.STOCK", key, 10, "EX", 60)
    plan = Plan(key)
    # The order id makes a claim safe to send again, if its reply is lost.
    buyers = [f"buyer:{number}" for number in range(30)]
    replies = [send("HOTSPLIT.CLAIM", plan.for_member(buyer), buyer, "order:1") for buyer in buyers]
    print("coupons:", replies.count("GRANTED"), "granted,", replies.count("SOLDOUT"), "sold out")


def leaderboard(key: str) -> None:
    plan = Plan(key)
    for points in range(30):
        player = f"player:{points}"
        send("HOTSPLIT.ZINCRBY", plan.for_member(player), points, player, "EX", 60)
    print("top:", *send("HOTSPLIT.ZRANGE", plan.any(), 0, 2, "REV"))


with client:
    prefix = f"{os.environ.get('KEY_PREFIX', '')}example:{uuid.uuid4()}"
    counter(f"{prefix}:views")
    hot_value(f"{prefix}:page")
    coupon_grab(f"{prefix}:coupons")
    leaderboard(f"{prefix}:scores")
