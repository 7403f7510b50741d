"""A small file never takes much memory, and an honest one is still read."""

import base64
import gzip
import io
import json
import random
import re
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from rankwise.errors import ConfigError, InputError
from tests.peaks import within_mib
from tests.saving import as_lines, as_zip, parse_tasks
from trainer.environments.packages.declared import declarations_of
from trainer.files import Source, read_rows
from trainer.files.configs import parse_toml
from trainer.files.rows import unwrapped
from trainer.files.toml import toml_tables
from trainer.run.sweeps import parse_axes

MIB = 2**20


def count_rows(data, name="file"):
    return sum(1 for source in Source.of_bytes(data, name).unpacked() for _ in read_rows(source))


def saved(columns, **options):
    parquet.write_table(pa.table(columns), data := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return data.getvalue()


def repeated(size, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), ["x" * size])


def one_list(items):
    return pa.ListArray.from_arrays([0, len(items)], items)


DENSE = {
    "objects in a row": lambda: gzip.compress(b'{"a": [' + b"{}," * 4 * MIB + b"{}]}"),
    "objects in a text": lambda: gzip.compress(b'{"a": "[' + b"{}," * MIB + b'{}]"}'),
    "numbers in a zip": lambda: as_zip({"a.json": b'[{"a": [' + b"1.5," * 2 * MIB + b"0]}]"}),
    "cells in a row": lambda: gzip.compress(b"a,b\n1,2\n" + b"ab," * 2 * MIB),
    "lines in a cell": lambda: gzip.compress(b'a,b\n1,2\n3,"' + (b"," * 99 + b"\n") * 40_000),
    "gzip in a zip": lambda: as_zip({"a.jsonl.gz": gzip.compress(b'{"a": 1}\n' * 2 * MIB)}),
    "repeated strings": lambda: saved({"a": repeated(5 * MIB, 64)}),
    "one long string": lambda: saved({"a": repeated(20 * MIB, 1)}),
    "strings in a list": lambda: saved({"a": one_list(pa.StructArray.from_arrays([repeated(10_000, 10_000)], "b"))}),
    "nulls in a list": lambda: saved({"a": one_list(pa.nulls(4 * MIB, pa.int8()))}),
    "one long list among short ones": lambda: saved(
        {"a": pa.ListArray.from_arrays([0] * 1000 + [2 * MIB], np.ones(2 * MIB, int))}
    ),
    "a list too long to count": lambda: saved({"a": one_list(pa.nulls(16 * MIB, pa.int8()))}),
    "lists in a list": lambda: saved({"a": one_list(pa.ListArray.from_arrays(np.zeros(MIB, np.int32), pa.array([1])))}),
    "shared beginnings": lambda: saved(
        {"a": one_list(pa.array(["x" * 5000] * 10_000))}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
}
DENSE_TOML = [
    ("a." * 10_000 + "a = 1", "more than 32 dotted parts"),
    ("[" + '"=" . ' * 10_000 + "a]", "more than 32 dotted parts"),
    ("b = '''it's'''\nc = {" + "'#'." * 10_000 + "a = 1}", "more than 32 dotted parts"),
    ("a = " + "[" * 10_000, "nested more than 32 deep"),
    ("a = " + "{a = " * 40 + "1" + "}" * 40, "nested more than 32 deep"),
    ("".join(f"[k{n}{'.a' * 30}]\n" for n in range(1000)), "more than 20,000 keys and values"),
    ("#" * (MIB + 1), "longer than 1 MiB"),
]


def masks(rows):
    mask = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 4096, np.ones(rows * 4096, int))
    return saved({"completion": [f"Reply {n}." for n in range(rows)], "attention_mask": mask, "loss_mask": mask})


@pytest.mark.slow
def test_a_small_file_is_refused_with_its_limit_or_read_in_little_memory(tmp_path):
    cases = {form: (make(), r".{,100}more than [\d,]+ (MiB|bytes).{,100}") for form, make in DENSE.items()}
    cases |= {"long rows": (saved({"a": repeated(MIB, 240)}), "240 rows"), "masks": (masks(2560), "2560 rows")}
    assert max(len(data) for data, _ in cases.values()) < 50_000
    cases |= {f"{n}.toml": (text.encode(), f".*{limit}.*") for n, (text, limit) in enumerate(DENSE_TOML)}
    for name, (data, _) in cases.items():
        (tmp_path / name).write_bytes(data)
    command = [sys.executable, "-m", "tests.trainer.files.peak_memory", tmp_path]
    lines = subprocess.check_output(command, cwd=Path(__file__).parents[3], timeout=600).splitlines()
    for name, outcome, grown_mib in map(json.loads, lines):
        assert re.fullmatch(cases.pop(name)[1], outcome), name
        assert grown_mib < 200, name
    assert not cases


@pytest.mark.parametrize("options", [{}, {"dictionary_pagesize_limit": 100}, {"row_group_size": 700}])
@pytest.mark.parametrize("mask", [[], [[1] * 200]], ids=["short lists", "lists that are counted"])
def test_parquet_of_any_shape_is_read_whole(options, mask):
    rows = [
        {"n": n, "s": None if n % 3 else f"text {n}", "chat": [{"role": "user", "parts": [str(n)] * (n % 3)}] * (n % 2)}
        | {"map": [("key", str(n)), ("other", "")], "pair": ["a", "b"], "json": "{}", "kind": "same", "mask": mask}
        for n in range(3000)
    ]
    types = {"map": pa.map_(pa.string(), pa.string()), "pair": pa.list_(pa.string(), 2), "json": pa.json_()}
    types["kind"] = pa.dictionary(pa.int8(), pa.string())
    table = pa.table({name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]})
    parquet.write_table(table, data := io.BytesIO(), **options)
    assert [row.raw for row in read_rows(Source.of_bytes(data.getvalue(), "file"))] == rows


def test_a_long_row_is_read_where_the_file_is_large_enough_to_hold_it():
    chance = random.Random(0)
    row = {"ids": [chance.randrange(50_000) for _ in range(300_000)], "mask": [1] * 300_000}
    assert count_rows(gzip.compress(as_lines([row]), 1)) == 1


def test_a_set_of_tasks_is_held_to_its_size_on_disk():
    data = gzip.compress(
        b"".join(b'{"question": "%d?", "answer": 1, "a": "%s"}\n' % (n, b"x" * MIB) for n in range(40))
    )
    with within_mib(48), pytest.raises(InputError, match="more than 32 MiB of memory, the limit for a set"):
        parse_tasks(data, "tasks.jsonl.gz")


def test_a_set_stops_at_too_many_bad_rows(monkeypatch):
    monkeypatch.setattr("trainer.tasks.reading.MAX_BAD_ROWS", 50)
    with pytest.raises(InputError, match=r"line 2: .* More than 50 rows cannot be read"):
        parse_tasks(as_lines([{"question": "One?", "answer": 1}] + [{}] * 51), "tasks.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "limit"),
    [
        (lambda: base64.b64encode(zlib.compress(b"[" + b" " * 40 * MIB)).decode(), "more than 32 MiB"),
        (lambda: "assert f()\n" + "a;" * 160_000, "more than 300,000 words and signs"),
    ],
)
def test_tests_that_would_fill_the_memory_are_refused(tests, limit):
    data = json.dumps({"problem": "Write f.", "tests": tests()}).encode()
    with within_mib(80), pytest.raises(InputError, match=limit):
        parse_tasks(data, "tasks.jsonl")


def test_a_cell_too_long_for_pythons_parser_stays_text():
    cell = "[" + "()," * 60_000 + "]"
    assert unwrapped(cell) is cell


def test_a_zip_whose_compression_cannot_be_bounded_is_refused():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.jsonl", "{}")
    with pytest.raises(InputError, match="unusual compression"):
        count_rows(data.getvalue())


@pytest.mark.parametrize("read", [parse_toml, parse_axes])
@pytest.mark.parametrize(("text", "limit"), DENSE_TOML, ids=lambda value: value[:12])
def test_toml_that_would_fill_the_memory_is_refused_with_its_limit(read, text, limit):
    with within_mib(4), pytest.raises(ConfigError, match=limit):
        read(text)


def test_a_repositorys_toml_has_the_same_limits():
    with within_mib(4):
        assert declarations_of({"pyproject.toml": "a." * 3000 + "a = 1"}).lists == {}


def test_dots_and_brackets_in_texts_comments_and_numbers_count_for_nothing():
    marks = "a.[{" * 100
    text = f'a = """\\"""\n{marks}""""  # {marks}\nb = \'{marks}\\\'\nc = "\\"{marks}"\nd = [{"0.5, " * 100}]'
    assert toml_tables(text) == {"a": f'"""\n{marks}"', "b": f"{marks}\\", "c": f'"{marks}', "d": [0.5] * 100}
