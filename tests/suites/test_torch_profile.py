import dataclasses
import gzip
import json
import time
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.errors import FormatError
from kernelrig.suites import read_workload

LOGS = Path(__file__).parent / "logs"
TEXT = (LOGS / "torch_profile.json").read_text()
EVENTS = json.loads(TEXT)["traceEvents"]
MM = EVENTS[1]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "trace.json"

    def read_data(data):
        data = json.dumps({"traceEvents": data}) if isinstance(data, list) else data
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_workload(path)

    return read_data


def without_lines(workload):
    return [dataclasses.replace(each, line=0) for each in (*workload.fused, *workload.problems)]


def test_it_gives_the_problems_of_cublaslts_log_of_the_same_run():
    profile, log = (read_workload(LOGS / name) for name in ("torch_profile.json", "cublaslt.log"))
    *same, with_beta = without_lines(profile)
    assert same == without_lines(log)
    assert (with_beta.alpha, with_beta.beta, profile.skipped) == (0.5, 2.0, ())
    assert [each.line for each in profile.problems] == [5, 9, 10, 11]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True),
        lambda text: "\ufeff" + json.dumps(json.loads(text), indent="\t").replace("\n", "\r\n"),
        lambda text: text.replace('"args": {', '"args": {"new": [[1], {"name": "aten::mm"}], '),
        lambda text: text.encode().replace(b"gemm<", b"\x01\xff<"),
    ],
)
def test_spelling_does_not_matter(read, respell):
    assert without_lines(read(respell(TEXT))) == without_lines(read(TEXT))


def test_profiles_that_were_joined_all_count(read):
    assert {each.calls for each in read(TEXT + TEXT).problems} == {2}


def test_memory_does_not_grow_with_the_profile(read):
    event = json.dumps({**MM, "padding": "x" * 50_000})
    text = '{"traceEvents": [\n' + f"{event},\n" * 1000 + json.dumps(EVENTS[2]) + "]}"
    packed = gzip.compress(text.encode(), compresslevel=1)
    tracemalloc.start()
    workload = read(packed)
    _, peak_nbytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_nbytes < len(text) / 3
    assert (workload.problems[0].calls, workload.fused[0].line) == (1000, 1002)


@pytest.mark.parametrize(
    "rest", ['{"name": "aten', "", "[" * 200_000, f'"{"x" * (4 << 20)}"]'], ids=range(4)
)
def test_a_damaged_profile_is_refused_with_its_line(read, rest):
    with pytest.raises(FormatError, match="line 3: the profile is cut short or damaged"):
        read(f'{{"traceEvents": [\n{json.dumps(MM)},\n{rest}')


def annotation(name):
    """As torch writes it, with nothing escaped."""
    return f'{{\n"ph": "X", "cat": "user_annotation",\n"name": "{name}", "args": {{"id": 1}}\n}},\n'


PRODUCT = json.dumps({"ph": "X"} | MM)


@pytest.mark.parametrize(
    "name", ['my "quoted" name', '"', '{"a": "b"}', 'x"}', "\\", '"' * 9999], ids=range(6)
)
def test_an_unescaped_name_costs_no_product(read, name):
    workload = read('{"traceEvents": [\n' + f"{annotation(name)}{PRODUCT},\n" * 2 + PRODUCT + "]}")
    assert ([(each.line, each.calls) for each in workload.problems], workload.skipped) == (
        [(6, 3)],
        (),
    )


def test_a_product_that_is_not_json_is_listed(read):
    damaged = PRODUCT.replace('"args": {', '"args": {"note": "a "b"", ')
    workload = read(f'{{"traceEvents": [\n{damaged},\n{PRODUCT}]}}')
    assert [(each.line, each.reason) for each in workload.skipped] == [
        (2, "the event is not valid JSON")
    ]
    assert [each.line for each in workload.problems] == [3]


@pytest.mark.parametrize("rest", ["", f'{{"traceEvents": [{PRODUCT}, {PRODUCT}]}}'], ids=range(2))
def test_a_profile_with_unescaped_names_is_still_known_to_be_cut_short(read, rest):
    with pytest.raises(FormatError, match="line 6: the profile is cut short"):
        read('{"traceEvents": [\n' + annotation('"') + PRODUCT[:40] + rest)


def test_unescaped_names_do_not_make_reading_much_slower(read):
    def seconds(name):
        text = '{"traceEvents": [' + annotation(name) * 30_000 + PRODUCT + "]}"
        start = time.process_time()
        assert len(read(text).problems) == 1
        return time.process_time() - start

    assert seconds('a "b"') < 20 * seconds("a")


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({}, "record_shapes=True"),
        ({"Input Dims": MM["args"]["Input Dims"]}, "no strides"),
        (MM["args"] | {"Input type": ["double", "double"]}, "double is not supported"),
        (MM["args"] | {"Input Dims": [[8, 64], [65, 96]]}, "not those of aten::mm"),
    ],
)
def test_what_cannot_be_tuned_is_listed(read, args, reason):
    (skipped,) = read([MM | {"args": args}] * 2).skipped
    assert reason in skipped.reason
    assert skipped.count == 2


@pytest.mark.parametrize("name", ["aten::_int_mm", "aten::_grouped_mm", "aten::addmv_"])
def test_another_kind_of_product_is_listed_and_hides_none_inside_it(read, name):
    workload = read([MM | {"name": name, "ts": 1, "dur": 9}, MM | {"ts": 2, "dur": 1}])
    assert [each.reason for each in workload.skipped] == [f"the operator {name} is not supported"]
    assert len(workload.problems) == 1


JSON = st.recursive(st.none() | st.integers(-1, 99) | st.text(max_size=3), st.lists, max_leaves=4)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(EVENTS[1:-1]), st.sampled_from(list(MM["args"])), st.integers(0, 7), JSON)
def test_a_damaged_event_is_read_or_listed(read, event, key, index, junk):
    damaged = [*event["args"][key]]
    damaged[index % len(damaged)] = junk
    workload = read([event | {"args": event["args"] | {key: damaged}}])
    assert len(workload.problems) + len(workload.fused) + len(workload.skipped) == 1


def test_what_torch_really_writes(tmp_path):
    torch = pytest.importorskip("torch")
    x, w, bias = torch.ones(2, 8, 32), torch.ones(48, 32), torch.ones(48)
    rows, x8, w8 = x[0], x[0].to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    ) as profile:
        torch.nn.functional.linear(x, w, bias)
        torch._addmm_activation(bias, rows, w.T)
        torch.addmm(bias.expand(8, 48), rows, w.T, out=torch.empty(8, 64)[:, :48])
        torch._scaled_mm(x8, w8.T, torch.ones(8, 1), torch.ones(1, 48), out_dtype=torch.bfloat16)
        torch.ones(8, 48).addmm_(rows, w.T, beta=0.5)
        torch.mm(rows, w.T, out=torch.empty(48, 8).T)
        with torch.autocast("cpu", torch.bfloat16):
            torch.mm(rows, w.T)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))

    workload = read_workload(tmp_path / "trace.json")
    assert [(p.m, p.n, p.ldd, p.features) for p in workload.fused] == [
        (48, 16, 48, ["bias"]),
        (48, 8, 48, ["bias", "relu"]),
        (48, 8, 64, ["bias"]),
        (48, 8, 48, ["row scales", "to bfloat16"]),
    ]
    assert [(p.m, p.n, p.dtype, p.beta, p.calls) for p in workload.problems] == [
        (48, 8, "float32", 0.5, 1),
        (8, 48, "float32", 0, 1),
        (48, 8, "bfloat16", 0, 1),
    ]
