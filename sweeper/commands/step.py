"""`sweeper step KEY=VALUE...`: what a model's attention and all-reduces cost a server."""

from sweeper.commands.sweep import as_step, sweep

_HELP = """\
usage: sweeper step KEY=VALUE...

Milliseconds of attention and all-reduces in a decode step, and before the first token.

  sweeper step hf_config=./gpt-oss-120b tp=4,8 trace=requests.csv batch=[8,64] kv_dtype=fp8
  sweeper step model=llama3_70b tp=8 batch=32 context=8k

  model, hf_config     a name from `sweeper list models`; or a config.json, a folder or a hub name
  tp, batch            tensor-parallel ranks; requests in a decode step. Both take several values
  trace, trace_samples a file of request lengths; how many batches and prompts are drawn from it (5)
  context              without a trace: the tokens of each request, and of the prompt
  prefill_chunk        tokens of a prompt in one step (2048)
  kv_dtype, page_size  auto or fp8; tokens in a page (16, and 64 for MLA)
  backends, only       [triton,xqa,./mine.py:prepare]; decode or prefill alone
The other keys are a sweep's, such as dry_run, out and timing: see sweeper --help.
"""


def main(argv: list[str]) -> int:
    if {"-h", "--help"} & set(argv):
        print(_HELP, end="")
        return 0
    return sweep(as_step(argv)).status
