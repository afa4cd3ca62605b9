"""Fills the given corpus folders from the captured sessions: whole, by frame and by payload."""

import sys
from hashlib import sha1
from pathlib import Path

HEADER = 2


def pieces(capture):
    yield capture
    while capture:
        end = 7 + int.from_bytes(capture[3:7], "big")
        yield capture[: end + 1]
        if capture[0] == HEADER:
            # The properties, and room for the setters that the `properties` target reads.
            yield capture[19:end] + bytes(24)
        else:
            yield capture[7:end]
        capture = capture[end + 1 :]


captures = Path(__file__).resolve().parent.parent.glob("spec/captures/*.bin")
seeds = [piece for capture in captures for piece in pieces(capture.read_bytes())]
for folder in map(Path, sys.argv[1:]):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / sha1(seed).hexdigest()).write_bytes(seed)
