#include "experiments.h"

#include "adpcm.h"
#include "records.h"

/* Emulators are slow to read a counter; padding the polling loops keeps them quick. */
#ifndef POLL_PADDING
#define POLL_PADDING 0
#endif

struct result result;

static void keep(ticks value)
{
    if (value > UINT32_MAX)
        result.error = "error=overflow";
    result.values[result.count++] = (uint32_t)value;
}

static inline ticks poll(void)
{
    __asm__ volatile(".rept %c0\n nop\n .endr" : : "n"(POLL_PADDING));
    return counter_now();
}

static void halt_until_timer(void)
{
    while (!timer_fired)
        halt_once();
}

/* The limit turns a timer that is not wired as expected into a message instead of a hang. */
static void spin_until_timer(ticks limit)
{
    interrupts_on();
    while (poll() < limit && !timer_fired)
        ;
    interrupts_off();
    if (!timer_fired) {
        timer_disarm();
        result.error = "error=timer";
    }
}

void sleep_until(ticks deadline)
{
    /* In steps of a second, because a 32-bit compare register reaches only so far. */
    for (ticks now; (now = counter_now()) < deadline;)
        if (timer_arm(deadline - now > counter_hz() ? now + counter_hz() : deadline))
            halt_until_timer();
}

void measure_trap(uint32_t count)
{
    while (count--) {
        ticks first = counter_now(), second = counter_now();
        trap_once();
        ticks third = counter_now();
        keep(second - first);
        keep(third - second);
    }
}

static uint32_t next_random(uint32_t state)
{
    return state * 1664525 + 1013904223;
}

void measure_latency(uint32_t count, ticks interval, bool halted)
{
    uint32_t random = 1;
    while (count-- && !result.error) {
        /* Up to 6% either way, so that the samples do not lock on to a scheduler's tick. */
        random = next_random(random);
        ticks dither = (interval * (random >> 16) >> 19) - (interval >> 4);
        ticks deadline = counter_now() + interval + dither;
        if (!timer_arm(deadline)) {
            result.dropped++;
            continue;
        }
        if (halted)
            halt_until_timer();
        else
            spin_until_timer(deadline + 5 * (ticks)counter_hz());
        if (timer_fired)
            keep(timer_stamp() - deadline);
    }
}

void measure_gaps(ticks start, ticks duration, ticks threshold)
{
    ticks resumed = start, last = start, end = start + duration;
    /* Interrupts stay off: only what lies beneath this guest can take time from it. */
    while (last < end && result.count < CAPACITY - 2) {
        ticks now = poll();
        if (now > end)
            now = end;
        ticks gap = now - last > threshold ? now - last : 0;
        /* An empty gap splits a stretch that would outgrow its 32 bits. */
        if (gap || now - resumed > INT32_MAX) {
            keep(now - gap - resumed);
            keep(gap);
            resumed = now;
        }
        last = now;
    }
    keep(last - resumed);
    keep(0);
}

/* Execute for `work` ticks of this guest's own time, and return when that was. */
static ticks burn(ticks work, ticks threshold)
{
    ticks last = counter_now();
    for (ticks done = 0; done < work;) {
        ticks now = poll();
        if (now - last <= threshold)
            done += now - last;
        last = now;
    }
    return last;
}

void measure_jobs(ticks start, ticks duration, ticks period, ticks work, ticks threshold)
{
    ticks finished = start;
    for (ticks due = start; due < start + duration && result.count < CAPACITY; due += period) {
        if (due < finished) {
            result.dropped++;
            continue;
        }
        sleep_until(due);
        keep(counter_now() - due);
        finished = burn(work, threshold);
        keep(finished - due);
    }
}

void measure_adpcm(uint32_t cycles, uint32_t samples)
{
    static int16_t sound[ADPCM_CAPACITY], decoded[ADPCM_CAPACITY];
    static uint8_t codes[ADPCM_CAPACITY / 2];
    /* A sawtooth with noise, so that the step size keeps changing. */
    uint32_t random = 1;
    for (uint32_t index = 0; index < samples; index++) {
        random = next_random(random);
        sound[index] = (int16_t)((int32_t)(index % 200 * 200 + (random >> 21)) - 21000);
    }
    while (cycles--) {
        ticks start = counter_now();
        adpcm_encode(sound, codes, samples);
        ticks encoded = counter_now();
        adpcm_decode(codes, decoded, samples);
        ticks end = counter_now();
        keep(encoded - start);
        keep(end - encoded);
    }
    for (uint32_t index = 0; index < samples; index++)
        result.check = crc32_add(crc32_add(result.check, (uint8_t)decoded[index]),
                                 (uint8_t)(decoded[index] >> 8));
}

void serve_bench(ticks end, bool halted)
{
    bench_answered = 0;
    if (!bench_listen(true)) {
        result.error = "error=bench";
        return;
    }
    if (!halted) {
        interrupts_on();
        while (poll() < end)
            ;
        interrupts_off();
    }
    /* One timer for the whole wait, so that its interrupts do not delay the bench's. */
    if (timer_arm(end))
        halt_until_timer();
    bench_listen(false);
    result.check = bench_answered;
}
