"""What makes two points the same point, in this release and in every later one."""

import hashlib
import json
from typing import Any

from sweeper.plan.plan import Backend, Job


def shape_id(
    job: Job, defaults: dict[str, Any], params: dict[str, Any], dtype: str, mode: str, l2: str
) -> str:
    """Parameters at their default are left out, so that adding one changes no id."""
    asked = {key: value for key, value in params.items() if value != defaults[key]}
    where = [job.world_size, job.env]
    return _hash([job.scenario, job.model, job.geometry, dtype, mode, l2, where, asked])


def point_id(shape_id: str, backend: Backend) -> str:
    return _hash([shape_id, backend.name, backend.options])


def step_id(setting: dict[str, Any], model: str) -> str:
    """Groups the rows of one run, and may change from release to release."""
    return _hash([setting, model])


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
