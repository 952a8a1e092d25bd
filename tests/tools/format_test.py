# SPDX-License-Identifier: GPL-2.0-only
"""Ferry takes the files that the safetensors package takes, and refuses the others."""

import json
import os
import random
import struct

import pytest
import safetensors
from support import BITS, file_of, layout, pack

LIMIT = 100_000_000
REFUSAL = "is not a valid safetensors file: "


def entry(dtype='"U8"', shape="[4]", offsets="[0,4]", more=""):
    return f'{{"dtype":{dtype},"shape":{shape},"data_offsets":{offsets}{more}}}'


def one(length=4, name="a", **fields):
    return pack(f'{{"{name}":{entry(**fields)}}}', os.urandom(length))


def two(first, second, length, names="ab"):
    return pack(f'{{"{names[0]}":{first},"{names[1]}":{second}}}', os.urandom(length))


def nested(depth):
    return one(more=',"x":' + "[" * depth + "]" * depth)


def shuffled():
    header, length = layout({f"t{i}": ("I16", [i % 5]) for i in range(40)})
    return pack(json.dumps(dict(random.Random(1).sample(list(header.items()), 40))), b"x" * length)


def named(*names):
    return file_of({name: ("U16", [3]) for name in names})


GOOD = {
    "every dtype": file_of({dtype: (dtype, [3, 4]) for dtype in BITS}),
    "no tensors": pack("{}"),
    "only metadata": pack('{"__metadata__":{"a":"b","":"\\u0000","a":"again"}}'),
    "null metadata": pack('{"__metadata__":null}'),
    "scalars and empty tensors": file_of(
        {"s": ("F64", []), "e": ("F32", [0]), "f": ("F4", [3, 0]), "t": ("BOOL", [])}
    ),
    "only empty tensors": file_of({"e": ("F32", [0]), "f": ("I8", [0, 9])}),
    "offsets in any order": shuffled(),
    "unaligned tensors": file_of({"a": ("U8", [1]), "b": ("F64", [5]), "c": ("F6_E2M3", [4])}),
    "odd names": named("", " ", "a\nb", '"\\', "%s%n", "../x", "名前", "🙂", "(no name)"),
    "names of messages": named("outcome", "header", "greeting", "buffer"),
    "names with NULs": named("\0", "\0a", "a", "a\0b", "a\0c", "__metadata__\0"),
    "long names": named("n" * 4096, "n" * 4097, "n" * 4095 + "é", "n" * 1_000_000),
    "escaped keys": pack(
        '{"\\u0061":{"d\\u0074ype":"\\u00558","shape":[],"data_offsets":[0,1]}}', b"x"
    ),
    "escaped backslash before u": one(name="\\\\ud800"),
    "a repeated name": two(entry(offsets="[9,1]"), entry(), 4, names="aa"),
    "unknown fields": one(more=',"x":{"shape":[-1.5e3,true,null]},"x":1e-999,"y":' + "9" * 30),
    "deep unknown field": nested(125),
    "entry as an array": pack('{"a":["U8",[4],[0,4]]}', b"abcd"),
    "dtype as an object": one(dtype='{"U8":null}'),
    "padding": pack(" \t\r\n{ } \n\t\r   "),
    "rank 64": file_of({"a": ("F32", [1] * 63 + [2])}),
    "rank above the limit": file_of({"a": ("F32", [1] * 64 + [2]), "b": ("F4", [2] + [1] * 9999)}),
    "huge dimensions of nothing": file_of(
        {"a": ("U8", [0, 2**64 - 1]), "b": ("U8", [0, 2**62, 9])}
    ),
}

BAD = {
    "empty": (b"", "only 0 bytes"),
    "seven bytes": (bytes(7), "only 7 bytes"),
    "text": (b"version https://example.org/spec\n", "claims a header of"),
    "header above the limit": (struct.pack("<Q", LIMIT + 1) + b"{}", "limit is 100000000"),
    "header cut short": (one()[:20], "cut short inside its header"),
    "no header": (pack(""), "invalid JSON"),
    "data cut short": (one(3), "cut short: its tensors need 4 bytes, and it holds 3"),
    "extra data": (one(5), "too long"),
    "not an object": (pack("[]"), "not a JSON object"),
    "byte order mark": (pack("\ufeff{}"), "invalid JSON"),
    "trailing comma": (one(more=","), "invalid JSON"),
    "comment": (pack("{/**/}"), "invalid JSON"),
    **{
        f"followed by {tail!r}": (pack("{}" + tail), "invalid JSON")
        for tail in ("{}", "x", "\0", "\f", "\v", '"', '"a', "t", "nul", "-", "1", "1.", "/")
    },
    **{
        f"bytes {raw.hex()}": (pack(b'{"__metadata__":{"a":"' + raw + b'"}}'), "invalid UTF-8")
        for raw in (b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82")
    },
    **{
        f"name {name}": (one(name=name), "half of a surrogate pair")
        for name in ("\\ud800", "\\uDC00", "\\ud800\\u0041", "\\ud800\\ud800", "\\ud800x")
    },
    "raw newline": (one(name="a\nb"), "invalid JSON"),
    "number out of range": (one(more=',"x":1e999'), "out of range"),
    "too deep": (nested(126), "nested more than"),
    "far too deep": (nested(1_000_000), "nested more than"),
    "metadata twice": (pack('{"__metadata__":null,"__metadata__":{}}'), "given twice"),
    **{
        f"metadata {value}": (pack(f'{{"__metadata__":{value}}}'), "not an object of strings")
        for value in ('{"a":1}', '{"a":null}', '{"a":{}}', "[]", '"a"', entry())
    },
    "entry is a number": (pack('{"a":1}'), "tensor 'a': it is not an object"),
    "no shape": (pack('{"a":{"dtype":"U8","data_offsets":[0,0]}}'), "it has no shape"),
    "short array": (pack('{"a":["U8",[0]]}'), "it has no data_offsets"),
    "long array": (pack('{"a":["U8",[0],[0,0],1]}'), "more than three parts"),
    "field twice": (one(more=',"shape":[4]'), "shape is given twice"),
    "unknown dtype": (one(dtype='"u8"'), "unknown dtype 'u8'"),
    "dtype with a NUL": (one(dtype='"U8\\u0000"'), r"unknown dtype 'U8\\x00'"),
    **{
        f"dtype {dtype}": (one(dtype=dtype), "dtype is not a string")
        for dtype in ("4", "null", "{}", '["U8"]', '{"U8":1}', '{"U8":{}}', '{"U8":null,"I8":null}')
    },
    **{
        f"shape {shape}": (one(shape=shape), "shape is not an array of unsigned")
        for shape in ("4", "{}", "[-4]", "[-0]", "[4.0]", "[4e0]", '["4"]', "[[4]]", f"[{2**64}]")
    },
    **{
        f"offsets {offsets}": (one(offsets=offsets), "data_offsets is not a pair")
        for offsets in ("[]", "[4]", "[0,4,4]")
    },
    "a bad entry that is replaced": (two(entry(dtype='"X"'), entry(), 4, "aa"), "unknown dtype"),
    "backwards": (one(offsets="[4,0]"), "before it begins"),
    "gap at the start": (one(5, offsets="[1,5]"), "leaves a gap"),
    "overlap": (two(entry(), entry(offsets="[2,6]"), 6), "tensor 'b': .* overlaps"),
    "same bytes twice": (two(entry(), entry(), 4), "overlaps"),
    "empty inside another": (two(entry(), entry(shape="[0]", offsets="[2,2]"), 4), "overlaps"),
    "wrong size": (one(dtype='"F32"'), "need 16 bytes, and its offsets give 4"),
    "half a byte": (one(2, dtype='"F4"', shape="[3]", offsets="[0,2]"), "whole bytes"),
    "overflow before a zero": (one(0, shape=f"[{2**32},{2**32},0]", offsets="[0,0]"), "overflows"),
    "overflow in bits": (one(0, shape=f"[{2**61}]", offsets=f"[0,{2**61}]"), "overflows"),
    "an exabyte is claimed": (one(shape=f"[{2**60}]", offsets=f"[0,{2**60}]"), "cut short"),
}


def package_reads(contents):
    try:
        return dict(safetensors.deserialize(contents))
    except safetensors.SafetensorError:
        return None


def offer(ferry, contents):
    """Nobody listens, so a file that is accepted fails later, for that reason."""
    ferry.input.write_bytes(contents)
    return ferry.send(f"unix:{ferry.directory}/nobody", "--timeout", "1ns")


def assert_goes_through(ferry, contents):
    tensors = package_reads(contents)
    assert tensors is not None
    ferry.input.write_bytes(contents)
    assert ferry.transfer()["tensors"] == len(tensors)
    assert package_reads(ferry.output.read_bytes()) == tensors


@pytest.mark.parametrize("case", GOOD)
def test_goes_through(ferry, case):
    assert_goes_through(ferry, GOOD[case])


def test_thousands_of_tensors(ferry):
    assert_goes_through(ferry, file_of({f"layer.{i}": ("F16", [i % 700]) for i in range(20_000)}))


def test_largest_header(ferry):
    header = f'{{"a":{entry()},"__metadata__":{{"a":"{"x" * (LIMIT // 10)}"}}}}'
    assert_goes_through(ferry, pack(header.ljust(LIMIT), b"abcd"))


@pytest.mark.parametrize("case", BAD)
def test_is_refused(ferry, case):
    contents, cause = BAD[case]
    assert package_reads(contents) is None
    offer(ferry, contents).fails(f"{REFUSAL}.*{cause}")


def test_agrees_on_mutated_headers(ferry):
    """MUTATIONS in the environment asks for a longer run."""
    second = entry('"F4"', "[2,3]", "[4,7]", ',"x":[1.5e3,{"y":null}]')
    original = f'{{"__metadata__":{{"k":"é"}}, "a\\ud83d\\ude42":{entry()},"b":{second}}} '.encode()
    pieces = [bytes([byte]) for byte in b'{}[]",:\\ \t\f0147-.eu\0\x7f\x80\xc3']
    pieces += [b"", b"", b"null", b"true", b"{}", b"[]", b'"shape"', b"\\u0000", b"1,", b"e999"]
    choices, verdicts = random.Random(2), set()
    for _ in range(int(os.environ.get("MUTATIONS", 200))):
        header = bytearray(original)
        for _ in range(choices.choice((1, 1, 2))):
            at = choices.randrange(len(header) + 1)
            header[at : at + choices.choice((0, 1, 1, 4))] = choices.choice(pieces)
        contents = pack(bytes(header), b"1234567")
        process, refused = offer(ferry, contents), package_reads(contents) is None
        assert process.wait() == 1
        assert (REFUSAL in process.err) == refused, (header, process.err)
        verdicts.add(refused)
    assert verdicts == {True, False}
