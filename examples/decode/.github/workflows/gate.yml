# The runner needs a GPU to itself, and a Python that has torch, Triton and sweeper.
# A pull request's code runs on it, so use this only where you trust all who can open one.
name: gate
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # the pull request's merge, and its first parent: the target branch
      - run: ./gate.sh HEAD^1 >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: runs
          path: outputs/gate-*
