#!/usr/bin/env bash
# usage: ./gate.sh COMMIT [KEY=VALUE...]
# Times the kernel as it was at COMMIT and as it is now, on this machine.
# Fails if it has become wrong or slower, or no longer runs on a shape.
set -euo pipefail
cd "$(dirname "$0")"
commit=$1 keys=("${@:2}")

mkdir -p outputs
runs=$(mktemp -d "$PWD/outputs/gate-XXXXXX")
checkout=$(mktemp -d)
git worktree add --quiet --detach "$checkout" "$commit"
trap 'git worktree remove --force "$checkout"' EXIT

sweep() {  # a sweep exits with 1 if a row failed, which is for compare to judge
    python -m sweeper +experiment=kernel "${keys[@]}" "out=$runs/$1" >&2 || [ $? -eq 1 ]
}
(cd "$checkout/$(git rev-parse --show-prefix)" && sweep base)
sweep new
python -m sweeper compare "$runs/base" "$runs/new" --strict --ignore-options --format markdown
