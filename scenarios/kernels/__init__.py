"""Our own Triton kernels. They need torch and Triton, and nothing of the runner."""


class NotSupported(ValueError):
    """A kernel does not serve these inputs; the message says why."""
