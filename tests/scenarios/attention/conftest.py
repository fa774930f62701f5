import sys
from types import SimpleNamespace

import pytest
import torch

from sweeper.scenarios.backends import cudnn_paged, flashinfer_trtllm, flashinfer_wrappers


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Puts a fake library in place of the real one."""

    def put(modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    (tmp_path / "flash_attn_4-4.0.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    yield put
    flashinfer_wrappers.workspace.cache_clear()
    flashinfer_trtllm._workspace.cache_clear()
    cudnn_paged._graph.cache_clear()
    cudnn_paged._handle.cache_clear()
