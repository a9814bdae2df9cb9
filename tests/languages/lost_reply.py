"""Increments in each way that redis-py has, for the end-to-end test that loses a reply of each.

Arguments: the library, cluster|standalone|sentinel, a URL, and the manual's settings as code.
"""

import asyncio
import inspect
import sys
from typing import Any
from urllib.parse import urlparse

import redis
import redis.asyncio


async def settled(result: Any) -> Any:
    """Lets one piece of code drive both libraries."""
    return await result if inspect.isawaitable(result) else result


def clients(library: Any, mode: str, url: str, options: dict[str, Any]) -> dict[str, Any]:
    parts = urlparse(url)
    if mode == "cluster":
        return {"cluster": library.RedisCluster.from_url(url, **options)}
    if mode == "sentinel":
        return {"sentinel": library.Sentinel([(parts.hostname, parts.port)]).master_for("main", **options)}
    # The constructor has other defaults than from_url.
    user = {"username": parts.username, "password": parts.password}
    return {
        "url": library.Redis.from_url(url, **options),
        "constructor": library.Redis(host=parts.hostname, port=parts.port, **user, **options),
    }


async def increment(client: Any, way: str, key: str, times: int) -> None:
    if way == "single":
        await settled(client.execute_command("HOTSPLIT.INCRBY", key, 1))
        return
    pipeline = client.pipeline(transaction=way == "transaction")
    for _ in range(times):
        pipeline.execute_command("HOTSPLIT.INCRBY", key, 1)
    await settled(pipeline.execute())


async def main(name: str, mode: str, url: str, settings: str) -> None:
    defined: dict[str, Any] = {}
    exec(settings, defined)
    library = redis if name == "redis-py" else redis.asyncio
    # In cluster mode, hotsplit commands are refused in a transaction.
    ways = {"single": 1, "pipeline": 3} | ({} if mode == "cluster" else {"transaction": 3})
    for made_by, client in clients(library, mode, url, defined["options"]).items():
        for way, times in ways.items():
            key = f"product:{name}:{made_by}:{way}"
            await settled(client.execute_command("HOTSPLIT.INCRBY", key, 100))
            try:
                await increment(client, way, key, times)
                print(key, times, "succeeded")
            except redis.ConnectionError:
                print(key, times, "failed")
            await settled(client.execute_command("HOTSPLIT.INCRBY", key, 100))
        await settled(client.close() if library is redis else client.aclose())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
