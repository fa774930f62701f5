"""The data types that a sweep can ask for."""

from typing import NamedTuple


class Dtype(NamedTuple):
    torch_name: str
    size: int  # bytes
    tolerance: float  # of the relative error in an output's worst row


DTYPES = {
    "bf16": Dtype("bfloat16", 2, 0.05),
    "fp16": Dtype("float16", 2, 0.01),
    "fp32": Dtype("float32", 4, 1e-4),
}
_SPELLINGS = {dtype.torch_name: name for name, dtype in DTYPES.items()} | {"half": "fp16"}


def dtype_name(dtype: object) -> str:
    """The name that rows give a torch dtype, or another spelling of one: bf16, fp16 or fp32."""
    spelling = str(dtype).strip().lower().removeprefix("torch.")
    return _SPELLINGS.get(spelling, spelling)
