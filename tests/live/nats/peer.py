"""Checks the request that Exuvia sends, answers it, and then makes one of its own."""

import asyncio
import sys

import nats

BODY = bytes(range(256))


async def main(url):
    client = await nats.connect(url)
    requests = await client.subscribe("to.python")
    await client.flush()
    print("ready")

    request = await requests.next_msg(timeout=60)
    assert request.data == BODY, request.data
    assert request.headers["City"] == "Köln: Dom", request.headers
    # nats-py keeps one value for each name, which is the last.
    assert request.headers["Tag"] == "two", request.headers
    await client.publish(request.reply, b"", headers={"Seen": "yes"})

    # It writes a header for each item, so two keys that differ by a blank repeat a name.
    headers = {"Tag": "one", "Tag ": "two", "City": "Köln: Dom"}
    reply = await client.request("to.rust", BODY, timeout=60, headers=headers)
    assert (reply.data, reply.headers) == (b"", {"Seen": "yes"}), reply
    await client.close()
    print("passed")


asyncio.run(main(sys.argv[1]))
