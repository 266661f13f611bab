/* MIPS32 release 2, with coprocessor 0's Count and Compare. */
#ifndef CPU_H
#define CPU_H

#define READ_REGISTER(name) \
    ({ uint32_t value; __asm__ volatile("mfc0 %0, " name : "=r"(value) : : "memory"); value; })
#define WRITE_REGISTER(name, value) \
    __asm__ volatile("mtc0 %0, " name "\n ehb" : : "r"((uint32_t)(value)) : "memory")

#define COUNT "$9"
#define COMPARE "$11"
#define STATUS "$12"
#define INTERRUPT_CONTROL "$12, 1"
#define PROCESSOR_ID "$15"
#define CONFIG3 "$16, 3"

extern ticks counter_latest;

/* Count has 32 bits; the rest are kept here. */
static inline ticks counter_now(void)
{
    return counter_latest += (uint32_t)(READ_REGISTER(COUNT) - (uint32_t)counter_latest);
}

/* Under MIPS-VZ a guest has no PRId of its own, so this read always reaches the hypervisor. */
static inline void trap_once(void) { READ_REGISTER(PROCESSOR_ID); }

static inline void interrupts_on(void) { __asm__ volatile("ei\n ehb" : : : "memory"); }
static inline void interrupts_off(void) { __asm__ volatile("di\n ehb" : : : "memory"); }

#endif
