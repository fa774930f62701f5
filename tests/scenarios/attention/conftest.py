import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """These tensors are tiny, and waiting for a second thread on a busy machine is not."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
