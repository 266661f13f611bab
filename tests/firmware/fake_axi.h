/* A register-level model of the AXI bench on a clock of its own, compiled into the real reader.
 * It also plays the processor that runs the firmware's real handler, after scripted latencies.
 * Offsets and bits are written out again from the data sheets, so the driver's are checked.
 *
 * FAKE_AXI holds "MODE SEED HZ". The first word of a device's file says which timer it is. */
#define _GNU_SOURCE
#define MMIO_H
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static uint32_t mmio_read(uintptr_t address);
static void mmio_write(uintptr_t address, uint32_t value);
#include "axi.h"

enum { FAKE_SOURCE = 0x1000, FAKE_ANSWER = 0x2000, FAKE_ACCESS_CLOCKS = 7 };
static const int64_t FAKE_LATENCIES[] = {119, 132, 702, 214, 40000};

static struct fake_timer {
    uint32_t control, load, start, held;
    int64_t since;
} fake_timers[2][2];
static struct {
    uint32_t direction, data, global, status, enable;
} fake_gpios[2] = {{.direction = 0}, {.direction = ~0u}};
static struct {
    char mode[16];
    unsigned seed;
    long hz;
    int64_t now, edge, handler, handled, line, inside;
} fake = {.edge = INT64_MAX, .handler = INT64_MAX};

static void fake_require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "fake bench: %s\n", what);
        _Exit(9);
    }
}

static uint32_t fake_count(struct fake_timer *timer)
{
    return timer->start + (timer->control & 0x80 ? (uint32_t)(fake.now - timer->since) : 0);
}

static void fake_trigger(struct fake_timer *timer)
{
    if ((timer->control & 0xa9) != 0x89) /* capturing, accepting, running, not loading */
        return;
    if (!timer->held || timer->control & 0x10)
        timer->load = fake_count(timer);
    timer->held = 1;
    timer->control |= 0x100;
}

static void fake_settle_line(void)
{
    int line = fake_gpios[0].global >> 31 && fake_gpios[0].status & fake_gpios[0].enable;
    if (line && !fake.line) {
        fake_trigger(&fake_timers[0][0]);
        fake.handler = fake.now + FAKE_LATENCIES[fake.handled++ % 5];
    }
    fake.line = line;
}

static void fake_advance(int64_t clocks)
{
    int64_t end = fake.now + clocks;
    while (!fake.inside && (fake.edge <= end || fake.handler <= end)) {
        if (fake.edge <= fake.handler) {
            int64_t period = fake_timers[1][0].load + 2, high = fake_timers[1][1].load + 2;
            fake_require(period == 2 * high, "the pulses are not symmetric");
            fake.now = fake.edge;
            fake.edge += high;
            fake_gpios[0].status |= fake_gpios[0].direction & 1;
            fake_settle_line();
        } else {
            fake.now = fake.handler, fake.handler = INT64_MAX, fake.inside = 1;
            axi_answer(FAKE_SOURCE, FAKE_ANSWER);
            fake.inside = 0;
            fake_require(!fake.line, "the handler left its interrupt raised");
        }
    }
    fake.now = end;
}

/* Time passes with each of the reader's accesses, and now and then it is preempted. */
static void fake_access(void)
{
    if (!fake.inside)
        fake_advance(FAKE_ACCESS_CLOCKS + (rand_r(&fake.seed) % 6 ? 0 : rand_r(&fake.seed) % 250000));
}

static uint32_t *fake_gpio(uintptr_t address)
{
    typeof(*fake_gpios) *gpio = &fake_gpios[address >= FAKE_ANSWER];
    switch (address & 0xfff) {
    case 0x000: return &gpio->data;
    case 0x004: return &gpio->direction;
    case 0x11c: return &gpio->global;
    case 0x120: return &gpio->status;
    case 0x128: return &gpio->enable;
    }
    fake_require(0, "no such GPIO register");
    return NULL;
}

static struct fake_timer *fake_pair(uintptr_t address)
{
    fake_require((address & 0xfef) <= 8 && address % 4 == 0, "no such timer register");
    return fake_timers[*(char *)(address & ~0xfffUL) == 'P'];
}

static uint32_t mmio_read(uintptr_t address)
{
    if (address < 0x3000)
        return *fake_gpio(address);
    if ((address & 0xf) != 8)
        fake_access();
    struct fake_timer *timer = fake_pair(address) + (address >> 4 & 1);
    if ((address & 0xf) == 4)
        timer->held = 0;
    return (address & 0xf) == 0 ? timer->control : (address & 0xf) == 4 ? timer->load : fake_count(timer);
}

static void fake_control(struct fake_timer *timer, uint32_t value)
{
    timer->start = value & 0x20 ? timer->load : fake_count(timer);
    timer->since = fake.now;
    timer->control = (value & ~0x100) | (timer->control & 0x100 & ~value);
}

static void mmio_write(uintptr_t address, uint32_t value)
{
    if (address < 0x3000) {
        uint32_t *word = fake_gpio(address), before = *word;
        *word = (address & 0xfff) == 0x120 ? before ^ value : value;
        int wired = strcmp(fake.mode, "unwired") && !(fake_gpios[1].direction & 1);
        if (address == FAKE_ANSWER && value & ~before & 1 && wired)
            fake_trigger(&fake_timers[0][1]);
        fake_settle_line();
        return;
    }
    fake_access();
    struct fake_timer *pair = fake_pair(address), *timer = pair + (address >> 4 & 1);
    if (address & 0xf) {
        timer->load = value;
        return;
    }
    fake_control(timer, value);
    for (int i = 0; i < 2 && value & 0x400; i++) {
        fake_control(pair + i, (pair[i].control & ~0x100) | 0x80);
        if (pair == fake_timers[0])
            pair[i].start -= 20000000; /* so that the count wraps early in the run */
    }
    if (pair == fake_timers[1]) {
        int pulsing = (pair[0].control & 0x2bf) == 0x296 && (pair[1].control & 0x2bf) == 0x296;
        fake.edge = pulsing ? fake.now + 1 : INT64_MAX;
    }
}

static int fake_gettime(clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){fake.now / fake.hz, fake.now % fake.hz * 1000000000 / fake.hz};
    return 0;
}

static int fake_sleep(clockid_t clock, int flags, const struct timespec *time, void *left)
{
    int64_t end = time->tv_sec * fake.hz + time->tv_nsec * fake.hz / 1000000000;
    fake_advance(end > fake.now ? end - fake.now : 1);
    return 0;
}
#define clock_gettime fake_gettime
#define clock_nanosleep fake_sleep

__attribute__((constructor)) static void fake_start(void)
{
    sscanf(getenv("FAKE_AXI"), "%15s %u %ld", fake.mode, &fake.seed, &fake.hz);
    if (strcmp(fake.mode, "no-firmware"))
        axi_listen(FAKE_SOURCE, FAKE_ANSWER, true);
}

__attribute__((destructor)) static void fake_end(void)
{
    fake_require(fake.edge == INT64_MAX, "the pulses were left running");
}
