"""Limits, well above real use, that turn a slip into a quick refusal. docs/configs.md has them."""

POINTS = 1_000_000  # in a plan
REQUESTS = 20_000_000  # in all of a plan's ragged batches, as it lists each one's length
TRACE_SAMPLES = 1_000
CHUNKS = 1_024  # of one prompt of a step
COMBINATIONS = 5_000  # of the swept keys that are not parameters; also of one backend's options
VARIANTS_AT_ONCE = 6  # of option grids, in a worker's memory
RANKS_PER_NODE = 128
NODES = 1024
DIMENSION = 2**20  # any field of a model's geometry
SAMPLES = 1_000_000  # or iterations, or warm-up calls
YAML_SIZE = 4 * 2**20
YAML_VALUES = 200_000  # in one file, with its aliases written out
NESTING = 32
TIMEOUT = 1_000_000  # seconds
