"""Size limits on the input, as documented in docs/input.md."""

MAX_COLUMNS = 20_000
MAX_CLASSES = 10_000
MAX_PERIODS = 2_000
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 4_000_000
MAX_WORKBOOK_BYTES = 10**9
MAX_JSON_BYTES = 10**9
MAX_DECOMPRESSED_BYTES = 200 * 10**9
MAX_WEIGHT = 1e15
MIN_WEIGHT = 1e-30

# Above either limit, `--engine auto` uses DuckDB. They are constants so that a report does not depend on the machine.
MAX_IN_MEMORY_BYTES = 2 * 10**9
MAX_IN_MEMORY_ROWS = 20_000_000
MAX_ENGINE_CLASS_COLUMNS = 100
MAX_ENGINE_DISTINCT_VALUES = 2_000_000

# The size of the sample from which column types and roles are inferred.
MAX_SAMPLE_ROWS = 1_000
MAX_SAMPLE_CELLS = 100_000
MIN_SAMPLE_ROWS = 60
