"""Limits, well above real use, that turn a slip into a quick refusal. docs/configs.md has them."""

POINTS = 1_000_000  # in a plan
REQUESTS = 20_000_000  # in all of a plan's ragged batches, as it lists each one's length
SETUPS = 5_000  # combinations of the swept keys that are not parameters: model, nproc, env...
RANKS_PER_NODE = 128
NODES = 1024
SAMPLES = 1_000_000  # or iterations, or warm-up calls
YAML_SIZE = 4 * 2**20
YAML_VALUES = 200_000  # in one file, with its aliases written out
NESTING = 32
TIMEOUT = 1_000_000  # seconds
