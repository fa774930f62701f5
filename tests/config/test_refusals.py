"""A bad config is refused in a line or two that name the cause, and nothing is started."""

import shlex

import pytest

from sweeper.cli import main


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def refuse(line):
        before = set(tmp_path.rglob("*"))
        assert main(shlex.split(line)) == 2
        message = capsys.readouterr().err
        assert len(message.splitlines()) <= 2
        assert {path for path in tmp_path.rglob("*") if path.name != ".lock"} == before
        return message

    return refuse


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("model=llama3_70", "did you mean 'llama3_70b'"),
        ("backends=[sdpa,tritn]", "did you mean 'triton'"),
        ("batchh=4", "did you mean 'batch'"),
        ("+batchh=4", "did you mean 'batch'"),
        ("+timing.precission=0.1", "timing.precision"),
        ("model.heads=4", "model.q_heads"),
        ("baseline=spda", "did you mean 'sdpa'"),
        ("batch=0", "batch must be at least 1"),
        ("batch=1.5", "batch must be a whole number"),
        ("batch=true", "batch must be a whole number"),
        ("batch=[]", "batch is an empty list"),
        ("context=4,096", "thousands separator"),
        ("context=8..2", "must run upwards"),
        ("batch=1 batch=2", "given twice"),
        ("shapes=[batch:2] shapes=[context:64]", "quote the word"),
        ("kv_lens=[3,0]", "request 1"),
        ("model.q_heads=30", "model.q_heads=30 is no multiple of model.kv_heads=8"),
        ("model=qwen2_7b tp=8", "tp=8 does not split"),
        ("model=glob(bert*)", "matches nothing"),
        ("dtype=fp8", "unknown dtype 'fp8': choose from bf16, fp16, fp32"),
        ("dtype=fp8", "A paged cache in fp8 is kv_dtype=fp8"),
        ("dtype=fp64", "choose from bf16, fp16, fp32"),
        ("backends=[sageattention]", ", or give file.py:function"),
        ("samples=3", "did you mean 'timing.samples'"),
        ("mode=graph device=cpu", "mode=graph needs a GPU"),
        ("preset=tiny", "unknown preset"),
        ("only=nothing", "no shape has a label"),
        ("seed=1,2", "seed cannot be swept"),
        ("timeout=0", "timeout must be above 0"),
        ("shapes=[{batch:1}]", "context"),
        ("shapes=[{batch:1,contxt:8}]", "did you mean 'context'"),
        ("backends=[torch]", "torch does not serve paged_decode"),
        ("backends=[./none.py:prepare]", "cannot read none.py"),
        ("backends=[./mine.py]", "name the function"),
        ("backends=[./mine.py:fastt]", "did you mean 'fast'"),
        ("backends=[./broken.py:fast]", "broken.py, line 1"),
        ("backends=[nowhere.kernels:fast]", "no module"),
        ("backends=[sdpa,{name:sdpa,options:{a:1}}]", "two are named"),
        ("backends=[{prepare:sdpa,kind:approximate}]", "must declare a tolerance"),
        ("backends=[{prepare:sdpa,tolerance:0.5}]", "under 0.5"),
        ("backends=[sdpa", "cannot read the value of backends"),
        ("inline=true nproc=2", "needs nproc=1"),
        ("nnodes=2", "rdzv_endpoint=HOST:PORT"),
        ("hydra/launcher=nothing", "hydra/launcher"),
        ("device=cpu out=mine.py/run", "cannot write in"),
        ("device=cpu out=old", "already holds results"),
        ("nproc=100000", "at most 128"),
        ("batch=range(1,1000000000)", "1,000,000"),
        ("batch=range(1,2000) context=range(1,2000)", "over the limit of 1,000,000"),
        ("model.q_heads=range(1,9000)", "over the limit of 5,000"),
        ("batch=" + "[" * 500, "nested deeper"),
        ("batch=range(1,60000) context=64", "1,799,970,000 requests"),
        ("stray", "is not key=value"),
        ("batch=[1, 8]", "a space ends a value"),
        ("out=", "out= has no value"),
        ("trace_column=tokens", "needs trace="),
        ("trace=~nobody_at_all/t.csv", "cannot read"),
        ("backends=[{name:a,prepare:sdpa}],[{name:a,prepare:triton}]", "two are named 'a'"),
        ("backends=[__main__:fast]", "no module"),
        ("env.MY_KEY=1,2", "cannot be swept"),
        ("env.HTTPS_PROXY=http://a,http://bob:pw@b", "cannot be swept"),
        ("env.PET_NNODES=2", "PET_NNODES is torchrun's own"),
        ("env.NCCL_ALGO=[Ring,Tree]", "sweep it as a,b"),
        ("+hydra.job.env_set.A=1", "env.NAME="),
        ("env={A:1},{B:2}", "unknown key 'env'"),
        ("inline=true env.OMP_NUM_THREADS=1", "set it in the shell"),
    ],
)
def test_a_bad_key(refusal, tmp_path, words, expected):
    (tmp_path / "mine.py").write_text("def fast(problem): ...")
    (tmp_path / "broken.py").write_text("def fast(problem)")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/results.parquet").touch()
    assert expected in refusal(f"scenario=paged_decode {words}")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("scenario=paged_decod", "did you mean 'paged_decode'"),
        ("scenaro=decode", "did you mean 'scenario'"),
        ("model=llama3_8b", "name a scenario"),
        ("reprot", "did you mean 'report'"),
        ("scenario=allreduce size=64MB", "write 64MiB"),
        ("scenario=allreduce tokens=8", "'tokens': the parameters of allreduce are size"),
        ("scenario=decode kv_dtype=fp8", "It is for mla_decode, paged_decode, paged_prefill"),
        ("scenario=allreduce tp=8", "give nproc="),
        ("scenario=allreduce size=33", "element"),
        ("scenario=allreduce trace=t.csv", "takes no lengths from a trace"),
        ("scenario=decode device=cuda nproc=127", "GPU"),
        ("list --config-dir nowhere", "is not a folder"),
        ("resume nowhere", "not a run's folder"),
    ],
)
def test_a_bad_command(refusal, line, expected):
    assert expected in refusal(line)


def test_an_entry_that_builds_on_a_misspelt_backend(refusal, tmp_path):
    (tmp_path / "conf/backend").mkdir(parents=True)
    (tmp_path / "conf/backend/mine.yaml").write_text("mine: {prepare: spda}")
    assert "mine.yaml: mine: unknown backend 'spda': did you" in refusal("scenario=decode")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("shapes:\n- batch: 1,8\n  context: 8", "[1,8]"),
        ("shapes:\n- {batch: 1,8, context: 8}", "line 3"),
        ("shapes:\n- {batch:1, context: 8}", "space after the colon"),
        ("shapes:\n- {batch: 010, context: 8}", "starts with a zero"),
        ("dtype: bf16\nDTYPE: fp16", "line 3: the key 'dtype' is repeated"),
        ("timing:\n\tsamples: 3", "line 3: a tab"),
        ("dtype:\N{NO-BREAK SPACE}fp16\ntp: 2", "line 2: a no-break space"),
        ("```yaml\ntp: 2\n```", "line 2: a Markdown code fence"),
        ("shapse: []", "did you mean 'shapes'"),
        ("timing: {sample: 3}", "did you mean 'samples'"),
        ("timing: 3", "must be a mapping"),
        ("model: 3", "must be a mapping"),
        ("shapes: [", "not valid YAML"),
        ("label: ${nothing}", "nothing"),
        ("label: !!python/name:os.system", "tag"),
        ("shapes: " + "[" * 100 + "]" * 100, "nested deeper"),
        ("shapes: &loop [*loop]", "holds itself"),
        (BOMB, "over the limit of 200,000 values"),
        ("# " + "x" * 2**22, "over the limit of 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_yaml_file(refusal, tmp_path, text, expected):
    (tmp_path / "conf/scenario").mkdir(parents=True)
    (tmp_path / "conf/scenario/mine.yaml").write_text(f"defaults: [decode]\n{text}\n")
    message = refusal("scenario=mine")
    assert "conf/scenario/mine.yaml" in message
    assert expected in message
