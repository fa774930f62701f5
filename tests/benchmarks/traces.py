"""The time and memory in which a trace of ten million requests is sampled."""

import random

from tests.benchmarks.sweeps import cost

ROWS, DISTINCT = 10**7, 10**5
FORMS = {
    "requests.csv": ("TIMESTAMP,ContextTokens,GeneratedTokens\n", "2023-11-16 18:15:46.6,{},{}\n"),
    "requests.jsonl": (
        "",
        '{{"timestamp": 27482, "input_length": {}, "output_length": {}, "hash_ids": [0, 41]}}\n',
    ),
}


def sampling(out):
    out.mkdir(parents=True)
    draw = random.Random(0).lognormvariate
    lengths = [(1 + int(draw(7, 1)), 1 + int(draw(5, 1))) for _ in range(DISTINCT)]
    for name, (header, line) in FORMS.items():
        part = "".join(line.format(*request) for request in lengths)
        with (path := out / name).open("w") as file:
            file.writelines([header, *[part] * (ROWS // DISTINCT)])
        words = ["step", f"trace={path}", "tp=4,8", "batch=[8,64]", "device=cpu", "dry_run=true"]
        seconds, memory = cost(*words)
        print(f"{name}, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {memory / 1e6:.0f} MB")
        path.unlink()
