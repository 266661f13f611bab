/* The measurements. Each fills `result` and prints nothing, since every byte printed may trap. */
#ifndef EXPERIMENTS_H
#define EXPERIMENTS_H

#include "platform.h"

enum { CAPACITY = 65536, ADPCM_CAPACITY = 65536 };

extern struct result {
    uint32_t count;
    uint32_t dropped; /* deadlines that passed before the timer could be set */
    uint32_t check;   /* proof of the work: a checksum, or the interrupts answered */
    const char *error;
    uint32_t values[CAPACITY];
} result;

void sleep_until(ticks deadline);

/* Pairs: two counter reads with nothing between them, then with a trapping read between. */
void measure_trap(uint32_t count);
/* From the timer's expiry to the handler's first instruction. */
void measure_latency(uint32_t count, ticks interval, bool halted);
/* Pairs: a stretch of execution, then the gap that ends it. Stops early when `result` is full. */
void measure_gaps(ticks start, ticks duration, ticks threshold);
/* Pairs: a periodic job's wake-up latency, then its response time. A late job skips releases. */
void measure_jobs(ticks start, ticks duration, ticks period, ticks work, ticks threshold);
/* Pairs: the time to encode a block of samples, then the time to decode it. */
void measure_adpcm(uint32_t cycles, uint32_t samples);
/* Answer the AXI bench, which does the timing. */
void serve_bench(ticks end, bool halted);

#endif
