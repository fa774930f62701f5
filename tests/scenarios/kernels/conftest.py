"""Run a trial of the attention kernels in Triton's interpreter, and on a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.scenarios.kernels import quick_interpreter


@pytest.fixture(scope="session")
def interpreter():
    """A process with the interpreter on, which cannot be turned off once Triton is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            pool.submit(quick_interpreter.install).result()  # starts the process
        yield pool


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def run(request):
    if request.param == "cuda":
        return lambda trial, *args, **kwargs: trial("cuda", *args, **kwargs)
    pool = request.getfixturevalue("interpreter")
    return lambda trial, *args, **kwargs: pool.submit(trial, "cpu", *args, **kwargs).result()
