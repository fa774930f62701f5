"""The keys of conf/sweeper.yaml, with their types. Their defaults stand in that file."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from sweeper.config.model_file import FIELDS
from sweeper.config.values import Count, Flag, Number, Section, Text, listed
from sweeper.environment import TORCHRUNS_OWN
from sweeper.errors import brief
from sweeper.plan import limits

Ranks = Annotated[Count, Field(ge=1, le=limits.RANKS_PER_NODE)]
Timeout = Annotated[Number, Field(gt=0, le=limits.TIMEOUT)]
_Calls = Annotated[Count, Field(ge=1, le=limits.SAMPLES)]
_Dimension = Annotated[Count, Field(ge=1, le=limits.DIMENSION)]
_OrEmpty = BeforeValidator(lambda value: value or {})


def _check_variables(env: dict[str, str | None]) -> dict[str, str]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError(f"{brief(name)} is not the name of a variable")
        if TORCHRUNS_OWN.fullmatch(name):
            raise ValueError(f"{name} is torchrun's own: use nproc, nnodes, rdzv_endpoint")
    return {name: value for name, value in sorted(env.items()) if value is not None}


class TimingSettings(Section, frozen=True):
    precision: Annotated[Number, Field(gt=0, le=1)]
    min_samples: _Calls
    max_time: Annotated[Number, Field(gt=0)]
    warmup: Annotated[Count, Field(ge=0, le=limits.SAMPLES)] | None
    iterations: _Calls | None
    samples: _Calls | None
    overlap: Flag
    in_model: Flag


class DeviceSettings(Section, frozen=True):
    """The keys that `on_gpu` and `on_cpu` may hold. They are read with the shapes or backends."""

    backends: Any = None
    baseline: Text | None = None
    preset: Text | None = None
    dtype: Any = None
    mode: Any = None
    l2: Any = None


class StepPart(Section, frozen=True):
    scenario: Text
    defaults: dict[str, Any] = Field(default_factory=dict)  # of its parameters


class StepParts(Section, frozen=True):
    decode: StepPart
    prefill: StepPart
    latent_decode: StepPart  # these two take the others' place in an MLA model
    latent_prefill: StepPart
    allreduce: StepPart


class RunSettings(Section, frozen=True):
    """The keys on which all jobs of a run must agree."""

    device: Text
    nnodes: Count | None
    rdzv_endpoint: Text | None
    parallel: Ranks
    inline: Flag
    strict: Flag
    dry_run: Flag
    out: Text | None


class Settings(DeviceSettings, RunSettings, frozen=True):
    model: dict[str, Any]  # the keys that replace the model's own
    layers: Annotated[list[Text], BeforeValidator(listed), Field(min_length=1)] | None
    leaves_out: dict[str, Text | None] | None
    hf_config: Text | None
    tp: _Dimension
    options: Annotated[dict[str, Any], _OrEmpty]
    shapes: Any
    only: Any
    label: Text | None
    trace: Text | None
    trace_column: Text | None
    trace_output_column: Text | None
    trace_samples: Annotated[Count, Field(ge=1, le=limits.TRACE_SAMPLES)] | None
    prefill_chunk: Annotated[Count, Field(ge=1)] | None
    step_parts: StepParts | None
    nproc: Ranks
    share_gpu: Flag
    env: Annotated[dict[str, Text | None], _OrEmpty, AfterValidator(_check_variables)]
    timing: TimingSettings
    timeout: Timeout
    seed: Annotated[Count, Field(ge=0, le=2**53)]
    profile: Flag
    check_only: Flag
    presets: dict[str, Any]
    on_gpu: Annotated[DeviceSettings, _OrEmpty]
    on_cpu: Annotated[DeviceSettings, _OrEmpty]

    def on(self, device: str, key: str) -> Any:
        """The value of `key`, or where that is null, the one given for this device."""
        value = getattr(self, key)
        fallbacks = self.on_cpu if device == "cpu" else self.on_gpu
        return getattr(fallbacks, key) if value is None else value


SECTIONS = ("model", "timing", "env", "options")  # their keys are set one by one
FILE_ONLY_KEYS = {"summary", "module", "models", "presets", "on_gpu", "on_cpu"}
FILE_ONLY_KEYS |= {"leaves_out", "step_parts"}
# Release 0.1 left these names to parameters. In a scenario that has one, the key is the parameter.
LATER_KEYS = {"layers", "leaves_out", "trace_output_column", "trace_samples"}
LATER_KEYS |= {"prefill_chunk", "step_parts"}
FILE_KEYS = {*Settings.model_fields, *FILE_ONLY_KEYS, "scenario"}
COMMAND_LINE_KEYS = FILE_KEYS - FILE_ONLY_KEYS - {"env", "options"}  # as env.NAME and options.NAME
COMMAND_LINE_KEYS |= {f"model.{key}" for key in (*FIELDS, "layers")}
COMMAND_LINE_KEYS |= {f"timing.{key}" for key in TimingSettings.model_fields}
# The others are no part of a point's identity, so sweeping them would give equal points.
SWEEPABLE_KEYS = {"model", "hf_config", "tp", "nproc", "dtype", "mode", "l2", "env", "options"}
SWEEPABLE_KEYS |= {"backends", "preset", "shapes", "only", "trace", "layers"}
