/* AArch64 at EL1, with the generic timer's virtual counter and a GICv2. */
#ifndef CPU_H
#define CPU_H

#include "mmio.h"

#define READ_REGISTER(name) \
    ({ uint64_t value; __asm__ volatile("mrs %0, " #name : "=r"(value)); value; })
#define WRITE_REGISTER(name, value) \
    __asm__ volatile("msr " #name ", %0\n isb" : : "r"((uint64_t)(value)) : "memory")

enum { GICD_TYPE = 0x004 };

/* Without the barrier the counter may be read ahead of earlier instructions. */
static inline ticks counter_now(void)
{
    __asm__ volatile("isb" : : : "memory");
    return READ_REGISTER(cntvct_el0);
}

/* Xen, KVM and Jailhouse all emulate the distributor. The barrier waits for the load. */
static inline void trap_once(void)
{
    mmio_read(GICD_BASE + GICD_TYPE);
    __asm__ volatile("dsb ld" : : : "memory");
}

static inline void interrupts_on(void) { __asm__ volatile("msr daifclr, #2\n isb" : : : "memory"); }
static inline void interrupts_off(void) { __asm__ volatile("msr daifset, #2" : : : "memory"); }

#endif
