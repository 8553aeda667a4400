"""Runs a service for Exuvia to use, and then uses and discovers Exuvia's."""

import asyncio
import json
import sys
from datetime import UTC, datetime

import nats
import nats.micro
from nats.micro.service import ServiceInfo, ServicePing, ServiceStats


async def echo(request):
    if request.data:
        await request.respond(request.data)
    else:
        await request.respond_error("400", "empty")


async def main(url):
    client = await nats.connect(url)
    service = await nats.micro.add_service(client, name="python", version="3.2.1")
    await service.add_group(name="python").add_endpoint(name="echo", handler=echo)
    turn = await client.subscribe("your.turn")
    # The first flush can overtake the subscriptions, which nats-py buffers.
    await client.flush()
    await client.flush()
    print("ready")
    await turn.next_msg(timeout=60)

    reply = await client.request("rust.v1.echo", b"hello", timeout=60)
    assert (reply.data, reply.headers) == (b"hello", None), reply
    reply = await client.request("rust.v1.echo", b"", timeout=60)
    assert reply.headers["Nats-Service-Error"] == "a teapot", reply
    assert reply.headers["Nats-Service-Error-Code"] == "418", reply

    async def discover(kind, subject):
        reply = await client.request(subject, b"", timeout=60)
        fields = json.loads(reply.data)
        found = kind.from_dict(fields)
        assert fields["type"] == found.type, fields
        return found

    ping = await discover(ServicePing, "$SRV.PING.rust")
    assert (ping.version, ping.metadata) == ("1.2.3", {"language": "rust"}), ping
    info = await discover(ServiceInfo, f"$SRV.INFO.rust.{ping.id}")
    [endpoint] = info.endpoints
    assert (info.description, endpoint.metadata) == ("Köln", {"kind": "mirror"}), info
    assert (endpoint.subject, endpoint.queue_group) == ("rust.v1.echo", "q"), info
    stats = await discover(ServiceStats, "$SRV.STATS.rust")
    [counts] = stats.endpoints
    assert (counts.num_requests, counts.num_errors) == (2, 1), stats
    assert (counts.last_error, counts.data) == ("418:a teapot", "extra"), stats
    assert counts.processing_time > counts.average_processing_time > 0, stats
    age = datetime.now(UTC) - stats.started.replace(tzinfo=UTC)
    assert 0 <= age.total_seconds() < 3600, stats
    await client.close()
    print("passed")


asyncio.run(main(sys.argv[1]))
