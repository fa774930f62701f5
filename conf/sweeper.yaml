# Every key, with its default. A scenario, an experiment and the command line override them, in turn.
defaults:
  - _self_
  - model: llama3_8b
  - scenario: null

# What to measure. A null here takes the scenario's on_gpu or on_cpu value, then the one noted.
hf_config: null  # a config.json, a model's folder or a hub name, in place of `model`
layers: null  # plain; all, or the name of one of the model's layer groups
tp: 1
backends: null
baseline: null
options: {}  # values of the backends' options: each combination is a variant
dtype: null  # bf16
mode: null  # graph on a GPU, eager on a CPU
l2: null  # warm
preset: null  # full
shapes: null
only: null
label: null
trace: null
trace_column: null
trace_output_column: null
trace_samples: null  # the first requests
prefill_chunk: null  # of a step

# Where
device: auto
nproc: 1
share_gpu: false
parallel: 1
nnodes: null  # 1, or under srun the step's nodes
rdzv_endpoint: null
inline: false
env: {}

# How
timing:
  precision: 0.01
  min_samples: 10
  max_time: 1
  warmup: null
  iterations: null
  samples: null
  overlap: false
  in_model: false
check_only: false
timeout: 600
seed: 0
strict: false
profile: false
dry_run: false
out: null  # a new folder under outputs/

# Set by a file only
summary: ""
module: null
models: null  # what a file wrote as `model: name` or `model: [names]`
presets: {}
leaves_out: null  # for a field of the model: what rows must say if the model has it
step_parts: null  # the scenarios of which a step consists
on_gpu: {}
on_cpu: {}
