#include "platform.h"

#include "records.h"

enum { STATUS_MASK_SHIFT = 8, USUAL_TIMER_LINE = 7, EXTERNAL_CONTROLLER = 1 << 6 };

ticks counter_latest;
volatile bool timer_fired;
volatile uint32_t bench_answered;
volatile uint32_t stamp;

void platform_start(void)
{
    uint32_t line = READ_REGISTER(INTERRUPT_CONTROL) >> 29;
    timer_disarm();
    WRITE_REGISTER(STATUS, 1 << (STATUS_MASK_SHIFT + (line < 2 ? USUAL_TIMER_LINE : line)));
}

void platform_describe(void)
{
    record_word("board=" BOARD);
    record_field("cpu", READ_REGISTER(PROCESSOR_ID));
    record_field("eic", !!(READ_REGISTER(CONFIG3) & EXTERNAL_CONTROLLER));
}

uint32_t counter_hz(void) { return COUNTER_HZ; }
ticks counter_shared(void) { return counter_now(); }

ticks timer_stamp(void)
{
    ticks now = counter_now();
    return now - (uint32_t)((uint32_t)now - stamp);
}

/* Compare cannot be switched off, only put a whole wrap away. */
void timer_disarm(void) { WRITE_REGISTER(COMPARE, READ_REGISTER(COUNT) - 1); }

bool timer_arm(ticks deadline)
{
    timer_fired = false;
    WRITE_REGISTER(COMPARE, deadline);
    /* Only equality interrupts, so a deadline that passed before the write would never come. */
    if (counter_now() < deadline)
        return true;
    timer_disarm();
    return false;
}

bool bench_listen(bool on)
{
    (void)on;
    return false;
}
