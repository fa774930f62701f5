"""Saves what a wrong backend was given and what it returned, for `torch.load`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sweeper.contract import Expected

FILE_LIMIT, FOLDER_LIMIT = 256 * 2**20, 2**30  # bytes of tensors


def save(
    path: Path, inputs: Mapping[str, Tensor], outputs: Sequence[Any], expected: Sequence[Expected]
) -> str:
    """Returns the line for the row. Where room is short, the smallest tensors are kept."""
    names = [right.name for right in expected] + [f"output {i}" for i in range(len(outputs))]
    parts: dict[tuple[str, str], Tensor | Expected] = {("inputs", k): v for k, v in inputs.items()}
    returned = zip(names, outputs, strict=False)
    parts |= {("outputs", name): one for name, one in returned if isinstance(one, Tensor)}
    parts |= {("expected", right.name): right for right in expected}

    saved: dict[str, Any] = {"inputs": {}, "outputs": {}, "expected": {}, "left_out": []}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        room = FOLDER_LIMIT - sum(file.stat().st_size for file in path.parent.glob("*.pt"))
        room = min(room, FILE_LIMIT)
        for (section, name), part in sorted(parts.items(), key=lambda item: _size(item[1])):
            if (room := room - _size(part)) >= 0:
                saved[section][name] = _on_host(part)
            else:
                saved["left_out"].append(f"{section}.{name}")
        if len(saved["left_out"]) == len(parts):
            return f"not saved: {path.parent.name}/ is at its limit of {FOLDER_LIMIT >> 30} GiB"
        torch.save(saved, path)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as the second
        with suppress(OSError):
            path.unlink()
        return f"not saved: {error}"
    left_out = f", without {', '.join(saved['left_out'])} (too large)" if saved["left_out"] else ""
    return f"saved: {path.parent.name}/{path.name}{left_out}"


def _size(part: Tensor | Expected) -> int:
    if isinstance(part, Tensor):
        return part.nbytes
    return part.values.nbytes if part.shape is None else 4 * torch.Size(part.shape).numel()


def _on_host(part: Tensor | Expected) -> Tensor:
    """A reference for part of an output gets the output's shape, with NaN in the other places."""
    if isinstance(part, Tensor):
        return part.detach().to("cpu", copy=True)
    if part.shape is None:
        return _on_host(part.values)
    whole = torch.full(tuple(part.shape), torch.nan, dtype=torch.float32, device=part.values.device)
    whole[part.index] = part.values.detach().float()
    return whole.cpu()
