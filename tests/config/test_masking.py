"""What counts as a secret, and what becomes of it in a plan and in text."""

import pytest

from sweeper import ConfigError
from sweeper.masking import Mask, is_secret
from sweeper.results.point import Failure, PointResult
from tests.planning import plan, request

TOKEN = "0123456789abcdefghijklmnop"


@pytest.mark.parametrize(
    "variable",
    [
        *(f"{name}=hunter2" for name in ("PGPASSWORD", "GITHUB_PAT", "MYSQL_PWD", "DB_PASS")),
        *(f"{name}=hunter2" for name in ("SSHPASS", "hf_token", "NPM_AUTHTOKEN", "CLIENTSECRET")),
        "GPG_PASSPHRASE=1",
        "HTTPS_PROXY=http://bob:pw@host",
        "all_proxy=bob:p/w@host:1080",
        "DATABASE_URL=postgresql://:pw@host/db",
        "REPO=git+https://0123abcd@host/repo.git",
        f"MIRROR=https://host/file?x=1&sig={TOKEN}",
        "CONNECTION=Server=db;Password=hunter2;",
        f"HEADER=Authorization: Bearer {TOKEN}",
        f"HUB=hf_{'a' * 34}",
    ],
)
def test_a_secret(variable):
    assert is_secret(*variable.split("=", 1))


@pytest.mark.parametrize(
    "variable",
    [
        *(f"{name}=/usr/local/bin" for name in ("PATH", "PWD", "OLDPWD", "LLVM_PASS_PLUGIN_PATH")),
        *(f"{name}=4096" for name in ("MAX_TOKENS", "NCCL_IB_PKEY", "PATCH_SIZE", "BYPASS")),
        "TOKENIZERS_PARALLELISM=false",
        "NCCL_ALGO=PAT",
        "NCCL_PAT_ENABLE=1",
        "TWO_PASS=true",
        "HTTPS_PROXY=http://host:3128",
        "REGISTRY=http://host:4873/@scope",
        "REPO=ssh://git@host/repo.git",
    ],
)
def test_no_secret(variable):
    assert not is_secret(*variable.split("=", 1))


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        ("hunter2", "mysql -phunter2", "mysql -p$A_KEY"),
        ("pw", "pw is not upward", "$A_KEY is not upward"),
        ("1", "rank 1", "rank 1"),
        ("a\\b c'\"d", repr("a\\b c'\"d"), "'$A_KEY'"),
        ("p@ss word", "/?p=p%40ss%20word", "/?p=$A_KEY"),
        ("http://bob:s%40same@host", "refused s@same", "refused $A_KEY"),
        (f"BEGIN\n{TOKEN}\nEND", f"line: {TOKEN}", "line: $A_KEY"),
        (TOKEN, f"bad {TOKEN[:20]} (while preparing)", "bad $A_KEY (while preparing)"),
        ("", "GET https://eve:p@ss@host/a@b", "GET https://eve:***@host/a@b"),
        ("", "request 0, token=64", "request 0, token=64"),
    ],
)
def test_text_is_masked(value, text, masked):
    assert Mask({"A_KEY": value}).text(text) == masked


def test_all_text_of_a_result_is_masked_but_its_status():
    def result(text):
        return PointResult(Failure("error", text), warnings=[text], kernels=[text], strides=text)

    assert Mask({"PGPASSWORD": "error"}).within(result("an error")) == result("an $PGPASSWORD")


def test_a_secret_changes_no_id_and_names_no_folder():
    line = "scenario=decode 'hydra.run.dir=${hydra.job.override_dirname}'"
    sweep = request(f"{line} 'env.PGPASSWORD=a(b' env.HTTPS_PROXY=http://bob:pw@host")
    assert sweep.secrets == {"PGPASSWORD": "a(b", "HTTPS_PROXY": "http://bob:pw@host"}
    assert list(sweep.plan.points) == list(plan(line).points)
    assert sweep.out == request(line).out


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (f"env.FLAGS=--login={TOKEN}", r"env holds the value of \$HUB_TOKEN"),
        (f"label={TOKEN}", "label or a parameter holds"),
        ("'backends=[{prepare:sdpa,options:{url:\"ftp://a:b@c\"}}]'", "options holds a password"),
        (f"hydra/launcher=submitit_local hydra.launcher.name={TOKEN}x", "hydra.launcher holds"),
    ],
)
def test_a_secret_in_a_key_that_is_stored_is_refused(monkeypatch, words, problem):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    with pytest.raises(ConfigError, match=problem):
        plan(f"scenario=decode {words}")
