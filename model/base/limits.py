"""Limits on input, far above real use. They keep memory bounded and time within 64 bits."""

LONGEST_TIME = 366 * 24 * 3600 * 10**9
DOCUMENT_BYTES = 16 * 2**20
NESTING = 32
CORES = 1024
VMS = 1024
VCPUS = 4096
TASKS = 10_000
INTERRUPTS = 10_000
SWEEP_POINTS = 100_000
EVENTS = 10**12
SHORTEST_REAL_PERIOD = 100
EVENTS_OF_SHORTER_PERIODS = 10**8  # such a period is a toy, or a slip of the unit
WAITING_JOBS = 2**21  # of all tasks together; likewise interrupts
