"""Records what a broker sends in one session, as rabbitmq-VERSION.bin beside this file.

Run it as: scripts/with-broker --version 4.2 python3 spec/captures/capture.py
"""

import os
import socket
import subprocess
from pathlib import Path
from struct import pack, unpack

HERE = Path(__file__).resolve().parent
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
RESERVED, NO_TABLE = bytes(2), bytes(4)

connection = socket.create_connection(("127.0.0.1", int(os.environ["RABBITMQ_PORT"])), timeout=30)
incoming = connection.makefile("rb")
capture = bytearray()


def erlang(expression):
    command = [HERE / "../../scripts/broker-node", "eval", os.environ["RABBITMQ_FOLDER"], expression]
    return subprocess.check_output(command, text=True).strip()


def short(*texts):
    return b"".join(bytes([len(text)]) + text.encode() for text in texts)


def long(data):
    return pack(">I", len(data)) + data


def table(**entries):
    return long(b"".join(short(name.replace("_", "-")) + value for name, value in entries.items()))


def write(kind, channel, payload):
    connection.sendall(pack(">BH", kind, channel) + long(payload) + b"\xce")


def send(class_id, method_id, arguments=b""):
    write(METHOD, 0 if class_id == 10 else channel, pack(">HH", class_id, method_id) + arguments)


def read():
    prefix = incoming.read(7)
    kind, _, size = unpack(">BHI", prefix)
    rest = incoming.read(size + 1)
    capture.extend(prefix + rest)
    return kind, rest[:-1]


def expect(*method):
    """Reads up to the next method, and checks it."""
    kind = None
    while kind != METHOD:
        kind, payload = read()
    assert unpack(">HH", payload[:4]) == method, (method, payload)


def call(class_id, method_id, arguments=b"", reply=None):
    send(class_id, method_id, arguments)
    expect(class_id, reply or method_id + 1)


def publish(exchange, key, body, properties=bytes(2)):
    send(60, 40, RESERVED + short(exchange, key) + b"\1")
    write(HEADER, channel, pack(">HHQ", 60, 0, len(body)) + properties)
    if body:
        write(BODY, channel, body)


def declare_queue(name, **arguments):
    call(50, 10, RESERVED + short(name) + b"\2" + table(**arguments))


HEADERS = table(
    array=b"A" + long(b"I" + pack(">i", 1) + b"S" + long(b"two") + b"F" + table(three=b"t\1")),
    bool=b"t\1",
    bytes=b"x" + long(b"\x00\xff\xce"),
    decimal=b"D" + pack(">BI", 2, 12345),
    f32=b"f" + pack(">f", 1.5),
    f64=b"d" + pack(">d", -2.25),
    i16=b"s" + pack(">h", -(2**15)),
    i32=b"I" + pack(">i", -(2**31)),
    i64=b"l" + pack(">q", -(2**63)),
    i64_capital=b"L" + pack(">q", -2),
    i8=b"b" + pack(">b", -(2**7)),
    string=b"S" + long("héllo".encode()),
    table=b"F" + table(inner=b"S" + long(b"value")),
    timestamp=b"T" + pack(">Q", 1_700_000_000),
    u16=b"u" + pack(">H", 2**16 - 1),
    u32=b"i" + pack(">I", 2**32 - 1),
    u8=b"B" + pack(">B", 2**8 - 1),
    void=b"V",
)
ALL_PROPERTIES = (
    b"\xff\xfc"
    + short("text/plain", "identity")
    + HEADERS
    + bytes([2, 5])
    + short("correlation", "replies", "600000", "message")
    + pack(">Q", 1_700_000_000)
    + short("greeting", "guest", "capture", "cluster")
)

# The handshake.
connection.sendall(b"AMQP\0\0\x09\x01")
expect(10, 10)
capabilities = long(short("connection.blocked") + b"t\1" + short("consumer_cancel_notify") + b"t\1")
login = short("PLAIN") + long(b"\0guest\0guest") + short("en_US")
call(10, 11, table(capabilities=b"F" + capabilities) + login, reply=30)
send(10, 31, pack(">HIH", 2047, 131072, 4))
call(10, 40, short("/", "") + b"\0")
call(10, 70, long(b"guest") + short("refresh"))

# Topology.
channel = 1
call(20, 10, short(""))
call(20, 20, b"\1")
for name in "logs", "upstream":
    call(40, 10, RESERVED + short(name, "topic") + b"\2" + NO_TABLE)
exchange_binding = RESERVED + short("logs", "upstream", "#") + b"\0" + NO_TABLE
call(40, 30, exchange_binding)
call(40, 40, exchange_binding, reply=51)
call(40, 20, RESERVED + short("upstream") + b"\0")
declare_queue("jobs")
declare_queue("full", x_max_length=b"I" + bytes(4), x_overflow=b"S" + long(b"reject-publish"))
call(50, 20, RESERVED + short("jobs", "logs", "app.*") + b"\0" + NO_TABLE)

# Publishing.
call(85, 10, b"\0")
publish("logs", "app.info", b"hello", ALL_PROPERTIES)
expect(60, 80)
publish("", "jobs", b"")
expect(60, 80)
publish("", "full", b"refused")
expect(60, 120)
publish("logs", "nowhere", b"returned")
expect(60, 50)
expect(60, 80)

# Consuming.
consume = RESERVED + short("jobs", "consumer") + b"\0" + NO_TABLE
get = RESERVED + short("jobs") + b"\1"
call(60, 10, pack(">IHB", 0, 1, 0))
call(60, 20, consume)
expect(60, 60)
call(60, 30, short("consumer") + b"\0")
send(60, 80, pack(">QB", 1, 0))
call(60, 70, get)
call(60, 70, get, reply=72)
call(60, 110, b"\1")
call(50, 50, RESERVED + short("jobs", "logs", "app.*") + NO_TABLE)
call(50, 30, RESERVED + short("jobs") + b"\0")
call(60, 20, consume)
erlang(
    '{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"jobs">>)),'
    'rabbit_amqqueue:delete(Queue, false, false, <<"guest">>)'
)
expect(60, 30)
call(50, 40, RESERVED + short("full") + b"\0")
call(20, 40, pack(">H", 200) + short("") + bytes(4))

# An alarm, a transaction, and a channel error.
channel = 2
call(20, 10, short(""))
call(90, 10)
erlang("vm_memory_monitor:set_vm_memory_high_watermark(0), timer:sleep(500)")
publish("", "jobs", b"blocked")
expect(10, 60)
erlang("vm_memory_monitor:set_vm_memory_high_watermark(0.6)")
expect(10, 61)
call(90, 30)
call(90, 20)
send(50, 10, RESERVED + short("missing") + b"\1" + NO_TABLE)
expect(20, 40)
send(20, 41)

# Silence, and the end.
assert read()[0] == HEARTBEAT
erlang('[rabbit_reader:shutdown(Pid, "goodbye") || Pid <- rabbit_networking:connections()]')
expect(10, 50)
send(10, 51)

version = erlang("rabbit_misc:version()").strip('"')
(HERE / f"rabbitmq-{version}.bin").write_bytes(capture)
