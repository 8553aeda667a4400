"""Checks a message from Exuvia with pika, and sends one of its own back."""

import sys
from datetime import UTC, datetime
from decimal import Decimal

import pika

PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "identity",
    "delivery_mode": 1,
    "priority": 4,
    "correlation_id": "call 7",
    "reply_to": "back",
    "expiration": "600000",
    "message_id": "id 7",
    "timestamp": 1_700_000_000,
    "type": "order",
    "user_id": "guest",
    "app_id": "Köln",
    "cluster_id": "west",
}
WRITTEN = {
    "array": [1, "two"],
    "bool": True,
    "bytes": b"\x00\xff",
    "decimal": Decimal("12.34"),
    "f64": -4.25,
    "i32": -7,
    "i64": -1 << 40,
    "string": "Köln",
    "table": {"inner": True},
    "time": datetime.fromtimestamp(1_700_000_000, UTC),
    "void": None,
}
ONLY_READ = {
    "w-f32": 2.5,
    "w-i16": -300,
    "w-i8": -3,
    "w-u16": 60_000,
    "w-u32": 4_000_000_000,
    "w-u8": 200,
}
BODY = bytes(range(256))

url, incoming, outgoing = sys.argv[1:]
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    _, properties, body = channel.basic_get(incoming, auto_ack=True)
    assert body == BODY, body
    assert {name: getattr(properties, name) for name in PROPERTIES} == PROPERTIES, (
        properties
    )
    assert properties.headers == WRITTEN | ONLY_READ, properties.headers

    channel.confirm_delivery()
    channel.basic_publish(
        "", outgoing, BODY, pika.BasicProperties(headers=WRITTEN, **PROPERTIES)
    )
print("passed")
