"""From the words of a command line to points. Nothing here starts a worker."""

import pytest

from sweeper.launch.folder import load_plan, save_plan
from sweeper.launch.rows import Device, make_row
from sweeper.results.point import Failure, PointResult
from tests.planning import plan, plan_of_rerun, request, write


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shapes(line, *names):
    return [tuple(case.params[name] for name in names) for case in plan(line).cases]


@pytest.mark.parametrize(
    "line",
    [
        "+scenario=decode model=llama3_70b context=4096 dtype=bf16 -m",
        "scenario=decode -m +model=llama3_70b +context=4k dtype=bfloat16",
        "--multirun ++Scenario=DECODE model=Llama3_70B 'context=\"4096\"' dtype=BF16",
        "scenario=[decode] model=glob(*3_70b) context=[4K,4096] seed=5 label=x timeout=9 out=y",
    ],
)
def test_every_spelling_gives_the_same_points(line):
    plain = plan("scenario=decode model=llama3_70b context=4096")
    assert list(plan(line).points) == list(plain.points)


@pytest.mark.parametrize("size", ["64M", "64MiB", "'64 MiB'", "67108864", "0.0625g", "65536K"])
def test_sizes_are_binary(size):
    assert shapes(f"scenario=allreduce size={size}", "size") == [(64 * 2**20,)]


def test_lists_in_one_shape_multiply_and_shapes_do_not():
    line = "scenario=decode shapes=[{batch:[1,8],context:1k..4k},{batch:32,context:2k}]"
    grid = [(batch, context) for batch in (1, 8) for context in (1024, 2048, 4096)]
    assert shapes(line, "batch", "context") == [*grid, (32, 2048)]


def test_a_parameter_replaces_its_value_in_every_shape_and_equal_points_run_once():
    found = shapes("scenario=paged_decode batch=2,2,[2,3]", "batch", "context")
    assert found == [(batch, context) for batch in (2, 3) for context in (4096, 2048, 1024)]


def test_a_parameter_applies_to_the_scenarios_that_have_it():
    found = plan("scenario=decode,allreduce context=8 batch=1 size=1K nproc=1")
    assert [case.given for case in found.cases] == [{"batch": 1, "context": 8}, {"size": 1024}]
    assert [job.model for job in found.jobs] == ["llama3_8b", None]


def test_vectors_replace_the_shapes_and_pair_up():
    assert shapes("scenario=paged_decode kv_lens=[1,3]", "batch", "context") == [(2, 3)]
    assert shapes("scenario=paged_decode kv_lens=[[1,3],[5]]", "kv_lens") == [([1, 3],), ([5],)]
    line = "scenario=paged_prefill q_lens=[[1,2],[3]] kv_lens=[[4,5],[6]]"
    assert shapes(line, "q_lens", "kv_lens") == [([1, 2], [4, 5]), ([3], [6])]


def test_a_trace_gives_the_lengths_and_the_shapes_give_the_batch(tmp_path):
    write("my trace.csv", "ContextTokens\n7\n9\n4\n", tmp_path)
    line = "scenario=paged_decode 'trace=my trace.csv' shapes=[{batch:[1,3],context:99}]"
    assert shapes(line, "kv_lens") == [([7],), ([7, 9, 4],)]


@pytest.mark.parametrize(("tp", "heads"), [(1, (64, 8)), (8, (8, 1)), (16, (4, 1))])
def test_tp_gives_one_ranks_heads(tp, heads):
    geometry = plan(f"scenario=decode model=llama3_70b tp={tp}").jobs[0].geometry
    assert (geometry["q_heads"], geometry["kv_heads"]) == heads


def test_an_altered_model_says_so_in_its_name():
    jobs = plan("scenario=decode model.q_heads=32,48").jobs
    assert [job.model for job in jobs] == ["llama3_8b", "llama3_8b[q_heads=48]"]


def test_a_cpu_says_what_it_changes():
    small = request("scenario=allreduce_rmsnorm")
    assert {case.mode for case in small.plan.cases} == {"eager"}
    assert any("graph" in note for note in small.notes)
    assert any("uses none" in note for note in request("scenario=allreduce model=qwen2_7b").notes)
    assert any("preset=full" in note for note in request("scenario=prefill").notes)
    assert not any("preset=full" in note for note in request("scenario=prefill preset=full").notes)


def test_a_gpu_defaults_to_graphs_and_only_picks_by_label():
    cases = plan("scenario=allreduce_rmsnorm device=cuda only=decode").cases
    assert {(case.mode, case.l2, case.label) for case in cases} == {("graph", "warm", "decode")}
    assert {case.l2 for case in plan("scenario=decode device=cuda").cases} == {"cold"}


def test_each_job_knows_its_largest_message_and_env_stays_as_typed():
    jobs = plan("scenario=allreduce size=1K..4K +env.A=1.10,^docker").jobs
    assert [(job.env, job.max_bytes) for job in jobs] == [
        ({"A": "1.10"}, 4096),
        ({"A": "^docker"}, 4096),
    ]


def test_own_conf_adds_and_replaces(tmp_path):
    write("conf/model/llama3_8b.yaml", "q_heads: 4\nkv_heads: 2\nhead_dim: 8\n", tmp_path)
    write("conf/model/mine.yaml", "q_heads: 6\nkv_heads: 3\nhead_dim: 8\n", tmp_path)
    write("conf/config.yaml", "another: project", tmp_path)
    write("conf/backend/mine.yaml", "unfolded: {prepare: sdpa, options: {fold: false}}", tmp_path)
    write(
        "conf/scenario/nightly.yaml",
        "defaults: [paged_decode]\nmodel: [llama3_8b, mine]\npage_size: 16\nbackends: [unfolded]\n"
        "shapes:\n  - {batch: '${model.q_heads}', context: 1k}\n",
        tmp_path,
    )
    found = plan("scenario=nightly")
    assert [(case.params["batch"], case.params["page_size"]) for case in found.cases] == [
        (4, 16),
        (6, 16),
    ]
    assert found.jobs[0].backends[0].options == {"fold": False}
    assert [job.model for job in plan("scenario=decode model=glob(mine*)").jobs] == ["mine"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = '# @package _global_\n\nDefaults: [decode]\nDType: FP16\n\nShapes:\n- {Batch: "2", context: 4K}\n'  # noqa: E501
    write("conf/scenario/mine.yaml", text.replace("\n", "\r\n"), tmp_path, encoding)
    (case,) = plan("scenario=mine").cases
    assert (case.given, case.dtype) == ({"batch": 2, "context": 4096}, "fp16")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "scenario=paged_decode model=qwen2_7b model.head_dim=64 tp=2 page_size=16 only=null",
        "scenario=paged_prefill trace=t.txt batch=2 backends=[{name:'\"a b\"',prepare:sdpa}]",
        'scenario=allreduce nproc=2,3 size=3K \'env.X="a,b $c"\' \'label="it is 5\\" (x)"\'',
        "scenario=sdpa_layouts backends=all",
        "scenario=allreduce_rmsnorm eps=1e-5 residual=self",
        "scenario=decode hf_config=./config.json",
        "scenario=decode 'backends=[sdpa, ./é (1)/mine.py:fast]'",
        "scenario=decode 'backends=[{name:a,prepare:é (1)/mine.py:fast}]'",
    ],
)
def test_rerun_reproduces_its_point(line, tmp_path):
    write("t.txt", "5\n6\n", tmp_path)
    write("config.json", '{"n_head": 4, "n_embd": 64}', tmp_path)
    write("é (1)/mine.py", "def fast(problem): ...", tmp_path)
    whole = plan(line)
    for case in (whole.cases[0], whole.cases[-1]):
        point = list(case.points)[-1]
        result = PointResult(Failure("unavailable", ""))
        again = plan_of_rerun(make_row(whole, case, point, result, Device()))
        assert list(again.points) == [point]
        assert again.cases[0].label == case.label


def test_point_ids_never_change():
    """Users compare runs of different releases by them."""
    line = "scenario=paged_decode model=llama3_70b batch=8 context=4k backends=[triton] device=cuda"
    assert list(plan(line).points) == ["f97960e5f398ed46"]
    line = "scenario=allreduce nproc=8 size=1M backends=[torch] device=cuda env.NCCL_ALGO=Ring"
    assert list(plan(line).points) == ["9fbf76b317c350d5"]


def test_a_stored_plan_comes_back_whole(tmp_path):
    stored = plan("scenario=paged_decode,ulysses backends=all")
    save_plan(stored, tmp_path)
    assert load_plan(tmp_path) == stored
