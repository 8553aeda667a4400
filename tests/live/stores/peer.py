"""Checks the buckets named B that Exuvia wrote, and writes the same into buckets named PY."""

import asyncio
import sys

import nats
from nats.js.api import ObjectMeta

NAME = "Köln a?.bin"


def content(size):
    return bytes(index % 251 for index in range(size))


async def check(js):
    kv = await js.key_value("B")
    assert (await kv.status()).history == 5
    assert (await kv.get("kept")).value == content(300)
    assert (await kv.get("kept", revision=1)).value == b"first"
    assert await kv.keys() == ["kept"]
    assert [it.operation for it in await kv.history("deleted")] == [None, "DEL"]
    assert [it.operation for it in await kv.history("purged")] == ["PURGE"]

    objects = await js.object_store("B")
    result = await objects.get(NAME)
    assert result.data == content(300_000)
    assert result.info.description == "described"
    assert (await objects.get("link")).data == result.data
    assert not (await objects.get("empty")).data
    listed = await objects.list(ignore_deletes=True)
    assert sorted(it.name for it in listed) == [NAME, "empty", "link"], listed


async def write(js):
    kv = await js.create_key_value(bucket="PY", history=5)
    for key in ["kept", "deleted", "purged"]:
        await kv.put(key, b"first")
    await kv.update("kept", content(300), last=1)
    await kv.delete("deleted")
    await kv.purge("purged")

    objects = await js.create_object_store("PY")
    meta = ObjectMeta(name=NAME, description="described")
    await objects.put(NAME, content(300_000), meta=meta)
    await objects.put("empty", b"")
    await objects.put("deleted", b"x")
    await objects.delete("deleted")


async def main(url):
    client = await nats.connect(url)
    js = client.jetstream(timeout=60)
    await check(js)
    await write(js)
    await client.close()


asyncio.run(asyncio.wait_for(main(sys.argv[1]), 60))
