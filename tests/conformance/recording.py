"""What the hardware gave, one file a family: a line of JSON, then the results, all compressed with xz.

To stay small, a recording keeps the first results of each form, which say *how* a device is wrong, and a
digest of all of them, which says *whether* it is. A fingerprint of the form's code and inputs tells when the
recording is stale.
"""

import hashlib
import json
import lzma
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tests.conformance import images, values

FOLDER = Path(__file__).with_name("recorded")


@dataclass(frozen=True)
class Entry:
    fingerprint: str
    digest: str
    results: list[np.ndarray]


def _hash(*parts):
    return hashlib.blake2b(b"".join(parts), digest_size=6).hexdigest()


@cache
def _inputs_hash(kinds):
    return _hash(*(column.tobytes() for column in values.inputs(kinds)))


def fingerprint(form):
    text = f"{form.code} {form.results} {_inputs_hash(form.inputs)}"
    return _hash(text.encode(), images.texels(form.texture) if form.texture else form.buffer)


def digest(form, results):
    pairs = zip(results, form.results, strict=True)
    return _hash(*(values.without_payloads(column, kind).tobytes() for column, kind in pairs))


def entry(form, results, keep):
    return Entry(fingerprint(form), digest(form, results), [column[:keep] for column in results])


def save(path, device, entries):
    index = {
        name: [e.fingerprint, e.digest, len(e.results[0]), [column.itemsize for column in e.results]]
        for name, e in entries.items()
    }
    data = b"".join(column.tobytes() for e in entries.values() for column in e.results)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(json.dumps({"device": device, "forms": index}).encode() + b"\n" + data))


@cache
def load(path):
    """The name of the card, and the entries by the name of their form. Nothing, if none has run it."""
    if not path.exists():
        return "", {}
    header, _, data = lzma.decompress(path.read_bytes()).partition(b"\n")
    index, entries, offset = json.loads(header), {}, 0
    for name, (mark, whole, kept, sizes) in index["forms"].items():
        results = []
        for size in sizes:
            results.append(np.frombuffer(data, f"<u{size}", kept, offset))
            offset += kept * size
        entries[name] = Entry(mark, whole, results)
    return index["device"], entries
