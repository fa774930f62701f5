app_name: sweeper
header: ""
footer: ""
template: |

  sweeper checks, then times, attention kernels and collectives.

    sweeper step hf_config=./gpt-oss-120b tp=4,8 trace=requests.csv batch=[8,64] kv_dtype=fp8
    sweeper scenario=paged_decode model=gpt_oss_120b layers=all tp=8
    sweeper scenario=decode,prefill model=llama3_8b,qwen2_7b batch=[1,8]
    sweeper scenario=allreduce nproc=2,4,8 size=32KiB..64MiB
    sweeper step | list | resume RUN | report [RUN...] | compare [BASE [NEW]]  (each has --help)

  Keys take one value, or a,b to sweep. `list` shows each scenario's own parameters.
    scenario, model      Hydra groups, as is +experiment; ./conf/ adds yours; model.q_heads=48
    hf_config, layers    a config.json or hub name; plain, or all: each layer group as served
    backends, baseline   [sdpa,./mine.py:prepare] or all; what speedup is measured against
    tp, trace, options.NAME    one rank's heads; real request lengths; a backend's option
    preset, only, shapes full or small; shapes with this label; 'shapes=[{batch:2,context:64}]'
    dtype, mode, l2      bf16, fp16 or fp32; graph or eager; cold or warm
    device, nproc        auto, cuda or cpu; ranks on each node (share_gpu=true: on one GPU)
    parallel, nnodes     worker groups at once; nodes, with rdzv_endpoint=HOST:PORT
    timing.*, timeout    precision, min_samples, max_time, or warmup, iterations, samples; overlap
    check_only           check, time nothing, and save what a wrong backend was given and gave
    env.NAME, seed, out  the workers' environment; the inputs' seed; the run's folder
    dry_run, profile, strict, inline    show the plan; save traces; for CI; for ncu and pdb
  Hydra's flags: --cfg job, --info, --config-name, --config-dir and more; see --hydra-help.
  Exit status: 0 no row failed; 1 one did, or none was measured; 2 bad input; 130 interrupted.
