"""A trace of requests, as users save it."""

import json

import pandas as pd
import pytest

from explorer import InputError
from explorer.inputs.requests import read_requests

ROWS = [(0, 600, 10, [0, 1]), (1500, 1100, 20, [0, 1, 2]), (3000, 100, 30, [3])]
NAMES = ["timestamp", "input_length", "output_length", "hash_ids"]
LINES = [json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS]


def read(tmp_path, name, *lines):
    (tmp_path / name).write_text("\n".join(lines))
    return read_requests(tmp_path / name)


def figures(trace):
    return trace.times_s.tolist(), trace.input_tokens.tolist(), trace.output_tokens.tolist()


@pytest.mark.parametrize(
    "lines",
    [
        ["TIMESTAMP,ContextTokens,GeneratedTokens", *(f"2023-11-16 18:17:0{t / 1000},{a},{b}" for t, a, b, _ in ROWS)],
        ["Requests", "", "Time (s);Input tokens;Output tokens", "0;600;10", "", "1,5;1100;20", "3;100;30"],
        ["output_tokens\ttime_ms\tinput_tokens", "30\t3000\t100", "10\t0\t600", "20\t1500\t1100"],
        ["timestamp,prompt_tokens,completion_tokens", *(f"{1_700_000_000_000 + t},{a},{b}" for t, a, b, _ in ROWS)],
        ["Timestamp,Model,Request tokens,Response tokens", *(f"{t / 1000},x,{a},{b}" for t, a, b, _ in ROWS)],
    ],
)
def test_a_table_in_any_usual_form(tmp_path, lines):
    assert figures(read(tmp_path, "t.csv", *lines)) == ([0, 1.5, 3], [600, 1100, 100], [10, 20, 30])


def test_block_ids_in_any_format_and_order(tmp_path):
    table = pd.DataFrame(ROWS, columns=NAMES)
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    large = [json.dumps(dict(zip(NAMES, (*row[:3], [2**64 - 1 - n for n in row[3]]), strict=True))) for row in ROWS]
    traces = [read(tmp_path, "t.jsonl", "\ufeff" + LINES[1], "", LINES[2], LINES[0]), read(tmp_path, "u.jsonl", *large)]
    for trace in (*traces, read_requests(tmp_path / "t.csv"), read_requests(tmp_path / "t.parquet")):
        assert figures(trace) == ([0, 1.5, 3], [600, 1100, 100], [10, 20, 30])
        assert (trace.reusable_tokens.tolist(), trace.conversation.tolist()) == ([0, 1024, 0], [0, 0, 1])
        assert trace.requests_per_s == pytest.approx(1 / 1.5)


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("t.jsonl", [LINES[0], LINES[1][:-3]], "line 2: is not a JSON object"),
        ("t.jsonl", [LINES[0], "", LINES[1].replace("output_length", "out")], "line 3: output_length is missing"),
        ("t.jsonl", [LINES[0], LINES[1].replace("1100", "-4")], "line 2: input_length = -4 is negative"),
        (
            "t.jsonl",
            [LINES[0], LINES[1].replace("1100", "[1]")],
            "line 2: .*input_length. changed from number to array",
        ),
        ("t.jsonl", [LINES[0], LINES[1].replace("1500", "null")], "line 2: timestamp is missing"),
        ("t.jsonl", [LINES[0], LINES[1].replace("2]", '"b"]')], "line 2: .*hash_ids.* changed from number to string"),
        ("t.jsonl", [*LINES, LINES[1].replace("1100", "9000")], "line 4: has 3 hash_ids for 9,000 tokens"),
        ("t.jsonl", [LINES[2].replace("[3]", '["a"]')], "line 1: hash_ids is not a list of whole numbers"),
        ("t.jsonl", [], "is empty"),
        ("t.jsonl", [LINES[0], LINES[0]], "two different times"),
        ("t.csv", ["time_s,input_tokens", "1,2"], "line 1: there is no column 'output_tokens'"),
        ("t.csv", ["time_s,isl,osl", "1,2,3", "soon,2,3"], "line 3: time_s = 'soon'"),
        ("t.csv", ["time,isl,osl", "01/02/2024 10:00:00,2,3"], "line 2: time = .* It must be written as 2023-11-16"),
        ("t.csv", ["time,isl,osl", "1,2,3", "900,2,3"], "time may count seconds or milliseconds"),
        ("t.csv", ["timestamp,isl,osl", "1,2,3", "9,2,3"], "seconds or milliseconds. Name it timestamp_s"),
        (
            "t.csv",
            ["time_ms;isl;osl", "900;2;3", "1.200;2;3"],
            "line 3: time_ms = 1.200 may have a thousands separator",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, lines, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, *lines)
