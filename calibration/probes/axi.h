/* The latency bench of Jiménez et al. (Technologies 2022, 10, 65), in programmable logic.
 *
 * A PWM timer drives the source GPIO. Its interrupt goes to the processor and to input 0 of the
 * capture timer. The handler raises the answer GPIO, which drives input 1. The firmware owns the
 * two GPIOs and Linux the two timers. */
#ifndef AXI_H
#define AXI_H

#include <stdbool.h>

#include "mmio.h"

enum { GPIO_DATA = 0, GPIO_DIRECTION = 4, GPIO_GLOBAL = 0x11c, GPIO_STATUS = 0x120 };
enum { GPIO_ENABLE = 0x128 };
enum { TIMER_CONTROL = 0, TIMER_LOAD = 4, TIMER_COUNT = 8, SECOND_TIMER = 0x10 };
enum {
    CAPTURE_MODE = 1 << 0,
    COUNT_DOWN = 1 << 1,
    DRIVE_OUTPUT = 1 << 2,
    ACCEPT_TRIGGER = 1 << 3,
    RELOAD = 1 << 4,
    LOAD_NOW = 1 << 5,
    RUN = 1 << 7,
    EVENT = 1 << 8, /* writing 1 clears it */
    PWM = 1 << 9,
    RUN_BOTH = 1 << 10,
};

/* Writing the status register toggles bits, so only those that are set may be written. */
static inline void axi_acknowledge(uintptr_t source)
{
    mmio_write(source + GPIO_STATUS, mmio_read(source + GPIO_STATUS));
}

static inline void axi_listen(uintptr_t source, uintptr_t answer, bool on)
{
    mmio_write(answer + GPIO_DIRECTION, 0);
    mmio_write(answer + GPIO_DATA, 0);
    mmio_write(source + GPIO_DIRECTION, ~0u);
    axi_acknowledge(source);
    mmio_write(source + GPIO_ENABLE, on);
    mmio_write(source + GPIO_GLOBAL, (uint32_t)on << 31);
}

static inline void axi_answer(uintptr_t source, uintptr_t answer)
{
    mmio_write(answer + GPIO_DATA, 1);
    axi_acknowledge(source);
    mmio_write(answer + GPIO_DATA, 0);
    /* The line is level-sensitive: the write must have landed before the end-of-interrupt. */
    mmio_read(source + GPIO_STATUS);
}

static inline void axi_control_both(uintptr_t timer, uint32_t control)
{
    mmio_write(timer + SECOND_TIMER + TIMER_CONTROL, control);
    mmio_write(timer + TIMER_CONTROL, control);
}

static inline void axi_timer_start(uintptr_t timer, uint32_t first, uint32_t second, uint32_t mode)
{
    axi_control_both(timer, EVENT);
    mmio_write(timer + TIMER_LOAD, first);
    mmio_write(timer + SECOND_TIMER + TIMER_LOAD, second);
    axi_control_both(timer, LOAD_NOW);
    axi_control_both(timer, mode);
    mmio_write(timer + TIMER_CONTROL, mode | RUN_BOTH);
}

/* Both edges interrupt, so the period is two intervals. A timer takes two clocks to reload. */
static inline void axi_pulses_start(uintptr_t timer, uint32_t interval)
{
    axi_timer_start(timer, 2 * interval - 2, interval - 2, PWM | RELOAD | DRIVE_OUTPUT | COUNT_DOWN);
}

static inline void axi_capture_start(uintptr_t timer)
{
    axi_timer_start(timer, 0, 0, CAPTURE_MODE);
}

/* Each input keeps its first event. The answer's input opens first, so the answer that is kept is
 * never that of a later interrupt, however slow the reader is. */
static inline void axi_capture_arm(uintptr_t timer)
{
    axi_control_both(timer, CAPTURE_MODE | RUN | EVENT);
    axi_control_both(timer, CAPTURE_MODE | RUN | ACCEPT_TRIGGER);
}

static inline bool axi_captured(uintptr_t timer, int input)
{
    return mmio_read(timer + input * SECOND_TIMER + TIMER_CONTROL) & EVENT;
}

/* Clocks from the interrupt to the answer; negative if the answer was to an earlier interrupt. */
static inline int32_t axi_capture_take(uintptr_t timer)
{
    /* Reading a captured value lets the next event in, so close both inputs first. */
    axi_control_both(timer, CAPTURE_MODE | RUN);
    uint32_t raised = mmio_read(timer + TIMER_LOAD);
    return (int32_t)(mmio_read(timer + SECOND_TIMER + TIMER_LOAD) - raised);
}

#endif
