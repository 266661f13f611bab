/* What the portable experiments need from a processor and its board. Times are counter ticks. */
#ifndef PLATFORM_H
#define PLATFORM_H

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t ticks;

/* Each architecture's cpu.h gives, inline: counter_now(), trap_once() and interrupts_on/off(). */
#include "cpu.h"

/* Set by the timer's interrupt, from a counter read that is the handler's first instruction. */
extern volatile bool timer_fired;
ticks timer_stamp(void);

void platform_start(void);
/* Append this processor's NAME=VALUE fields to the open record. */
void platform_describe(void);
uint32_t counter_hz(void);
/* The counter that all guests of a machine share, where there is one. */
ticks counter_shared(void);

/* Call with interrupts off. Fails, leaving the timer off, if the deadline has already passed. */
bool timer_arm(ticks deadline);
void timer_disarm(void);
/* Call with interrupts off. Sleeps, takes an interrupt, and returns with them off again. */
void halt_once(void);

/* Start or stop answering the AXI bench's interrupt. Fails if the build has no bench. */
bool bench_listen(bool on);
extern volatile uint32_t bench_answered;

void uart_start(void);
void uart_put(char character);
/* The next received byte, or -1. */
int uart_get(void);

#endif
