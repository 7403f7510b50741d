import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.errors import InputError
from tests.saving import as_csv, as_lines, as_zip
from trainer.files import Source, limits, read_rows, text
from trainer.files.configs import load_config

CELLS = st.text('ab ,;\t|"\né', min_size=1).filter(str.strip)
TABLES = st.lists(st.fixed_dictionaries({"first": CELLS, "second": CELLS, "third": CELLS}), min_size=1, max_size=5)


def rows_of(data, name="file"):
    return [row for source in Source.of_bytes(data, name).unpacked() for row in read_rows(source)]


@given(
    TABLES,
    st.sampled_from(",;\t"),
    st.sampled_from(["", "Our tasks\n", "sep=;\n", "Tasks, by hand\n\n"]),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_a_table_reads_the_same_however_it_was_saved(rows, delimiter, title, encoding):
    data = as_csv(rows, delimiter, title).decode().encode(encoding)
    assert [row.fields for row in rows_of(as_zip({"a/table.csv": gzip.compress(data)}))] == rows


@given(TABLES, st.integers(4, 40), st.sampled_from([None, 2]), st.booleans())
def test_json_reads_the_same_wherever_the_chunks_end(rows, chunk, indent, as_array):
    whole = json.dumps(rows, indent=indent) if as_array else "\r\n".join(json.dumps(row, indent=indent) for row in rows)
    expected = rows_of(whole.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", chunk)
        assert rows_of(whole.encode()) == expected
    assert [row.fields for row in expected] == rows


def test_a_doubtful_row_of_a_table_is_named_by_its_line():
    rows = rows_of(b'a,b\n"one\ntwo",1\n\n2,3,4\n5,"6"x\n7\n8,9\n')
    assert [(row.line, row.fault[:23] or row.fields) for row in rows] == [
        (2, {"a": "one\ntwo", "b": "1"}),
        (5, "3 cells under 2 columns"),
        (6, "not valid CSV (',' expe"),
        (7, {"a": "7", "b": None}),
        (8, {"a": "8", "b": "9"}),
    ]
    assert "both named" in rows_of(b'{"ID": 1, "Id": 2}')[0].fault


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: as_zip({"a.jsonl": data})])
def test_a_small_file_cannot_unpack_without_bound(monkeypatch, pack):
    monkeypatch.setattr("trainer.files.limits.FREELY_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to more than"):
        rows_of(pack(b"\n" * 2**23))


def test_a_row_cannot_grow_without_bound(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARS", 2**20)
    with pytest.raises(InputError, match="line 2: more than 1 MiB in one row"):
        rows_of(b'{}\n{"a": "' + b"x" * 2**23)


def test_an_archive_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(rows_of(as_zip({"../up.jsonl": "{}", f"{tmp_path}/in.jsonl": "{}"}))) == 2
    assert not [*tmp_path.iterdir(), *tmp_path.parent.glob("up.jsonl")]


@pytest.mark.parametrize("save", [as_lines, lambda rows: json.dumps(rows).encode(), as_csv])
def test_a_large_file_is_streamed(tmp_path, monkeypatch, save):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(limits, "FREELY_HELD_BYTES", 2**18)  # This much of a table is read to find its header.
    (file := tmp_path / "large").write_bytes(save([{"a": "x" * 10_000, "b": "y"}] * 1000))
    tracemalloc.start()
    count = sum(1 for _ in read_rows(Source.of_file(file)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 2 * 2**20) == (1000, True)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: as_zip({"run.toml": data})])
def test_a_config_may_be_packed_and_in_any_letter_case(tmp_path, pack):
    (file := tmp_path / "run").write_bytes(
        pack("Steps = 3\r\n[TASKS]\r\nTrain = ['A']\r\nmix = {A = 1}".encode("utf-16"))
    )
    assert (load_config(file).steps, load_config(file).tasks.mix) == (3, {"A": 1})


def test_an_index_column_and_a_padded_title_do_not_hide_the_header():
    assert [row.fields for row in rows_of(b"Sums,,\n,ask,gold\n0,Twice 2?,4\n")] == [{"ask": "Twice 2?", "gold": "4"}]


@pytest.mark.parametrize("title", ["Sums, by hand\n", "Sums, by hand\n\n", "Sums, by hand\nSecond draft\n"])
@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_title_with_a_comma_is_no_header_for_rows_with_decimal_commas(title, delimiter):
    rows = [{"ask": f"Half of {2 * whole + 1}?", "gold": f"{whole},5"} for whole in range(5)]
    assert [row.fields for row in rows_of(as_csv(rows, delimiter, title))] == rows


def test_a_short_first_row_does_not_move_the_header():
    rows = rows_of(b"ask,gold\nNothing\nOne,a;b\nTwo,c;d\nThree,e;f\n")
    assert [row.fields["gold"] for row in rows] == [None, "a;b", "c;d", "e;f"]
