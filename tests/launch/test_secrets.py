"""A secret reaches the workers, and no file."""

import pytest

from tests.entries import backends

GIVEN = {
    "GITHUB_PAT": "sesame-0123456789abcdef",
    "HTTPS_PROXY": "http://bob:sesame1@host",
    "PGPASSWORD": "sesame2",
    "PIP_INDEX_URL": "https://sesame3@host/simple",
}
INHERITED = {"WANDB_API_KEY": "sesame4sesame4"}
NAMES = [*GIVEN, "IN_A_FILE_TOKEN", *INHERITED]
EXPERIMENT = "# @package _global_\nenv: {IN_A_FILE_TOKEN: sesame5}\n"


def leaks(finished):
    files = [path for path in finished.out.rglob("*") if path.is_file()]
    texts = {path.name: path.read_bytes() for path in files}
    texts |= {"the table": finished.rows.to_csv().encode(), "the screen": finished.text.encode()}
    return [name for name, text in texts.items() if b"sesame" in text]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "submitit_local"])
def test_secrets_are_in_no_file_and_resume_asks_for_them(project, unruly, launcher):
    (project.cwd / "conf/experiment").mkdir()
    (project.cwd / "conf/experiment/private.yaml").write_text(EXPERIMENT)
    entries = [unruly(name, names=NAMES) for name in ("tells", "raises", "declines")]
    words = ["scenario=double", "+experiment=private", f"hydra/launcher={launcher}"]
    words += [f"env.{name}={value}" for name, value in GIVEN.items()]
    words += [backends(*entries), "env.TOKENIZERS_PARALLELISM=false"]
    first = project.sweep(*words, env=INHERITED)
    values = [*GIVEN.values(), "sesame5", *INHERITED.values()]
    assert (project.cwd / "received").read_text().split() == values
    assert leaks(first) == []
    rows, masked = first.rows.set_index("backend"), " ".join(f"${name}" for name in NAMES)
    assert masked == rows.backend_detail["tells"] == rows.reason["declines"]
    assert masked in rows.reason["raises"]
    assert set(rows.env) == {'{"TOKENIZERS_PARALLELISM": "false"}'}
    log = (first.out / "logs/rank0.log").read_text()
    assert all(f"{way}: $GITHUB_PAT\n" in log for way in ("python", "c", "child", "split"))

    unaided = project("resume", first.out, env={"GITHUB_PAT": "exported"})
    assert "the run had HTTPS_PROXY, IN_A_FILE_TOKEN, PGPASSWORD, PIP_INDEX_URL," in unaided.stderr
    typed = [f"env.{name}={value}" for name, value in GIVEN.items()]
    exported = INHERITED | {"IN_A_FILE_TOKEN": "sesame5"}
    again = project("resume", first.out, "--retry-failed", *typed, env=exported)
    again.out = first.out
    assert "the run had" not in again.stderr
    retried = again.rows.set_index("backend").loc["raises"]
    assert retried.ended_at > rows.ended_at["raises"] and masked in retried.reason
    assert leaks(again) == []
