#include "platform.h"

#include "axi.h"
#include "records.h"

enum { GICD_CONTROL = 0, GICD_ENABLE = 0x100, GICD_DISABLE = 0x180, GICD_PRIORITY = 0x400 };
enum { GICD_TARGET = 0x800, GICD_TRIGGER = 0xc00 };
enum { GICC_CONTROL = 0, GICC_MASK = 0x04, GICC_ACKNOWLEDGE = 0x0c, GICC_END = 0x10 };
enum { GICC_IDENTITY = 0xfc };
enum { VIRTUAL_TIMER = 27, FIRST_SPECIAL = 1020, PRIORITY = 0xa0 };

/* A GIC-400 gives its product number in the top bits; QEMU's model leaves them empty. */
#define QEMU_GIC 0x0002043b

#define HIDDEN __attribute__((visibility("hidden")))
extern char _start[] HIDDEN, image_end[] HIDDEN;

uint32_t entry_level;
volatile bool timer_fired;
volatile uint32_t bench_answered;
static volatile ticks stamp;

/* With the MMU off every access is uncached, and the firmware would time its own DRAM fetches.
 * Map the first 512 GiB one to one as devices, and the image's 2 MiB blocks as cached memory. */
static void enable_caches(void)
{
    enum { ENTRIES = 512, BLOCK = 1, TABLE = 3, ACCESSED = 1 << 10, SHARED = 3 << 8 };
    enum { GIGABYTE = 30, TWO_MEGABYTES = 21 };
    const uint64_t device = BLOCK | ACCESSED | 3ull << 53; /* attribute 0, never executed */
    const uint64_t memory = BLOCK | ACCESSED | SHARED | 1 << 2; /* attribute 1 */
    static uint64_t top[ENTRIES] __attribute__((aligned(4096)));
    static uint64_t blocks[ENTRIES] __attribute__((aligned(4096)));

    uint64_t first = (uintptr_t)_start >> TWO_MEGABYTES;
    uint64_t last = ((uintptr_t)image_end - 1) >> TWO_MEGABYTES;
    for (uint64_t index = 0; index < ENTRIES; index++) {
        uint64_t block = first / ENTRIES * ENTRIES + index;
        top[index] = index << GIGABYTE | device;
        blocks[index] = block << TWO_MEGABYTES | (block >= first && block <= last ? memory : device);
    }
    top[first / ENTRIES] = (uintptr_t)blocks | TABLE;

    __asm__ volatile("dsb sy\n tlbi vmalle1\n ic iallu\n dsb sy" : : : "memory");
    WRITE_REGISTER(mair_el1, 0xff04); /* device nGnRE, write-back memory */
    /* 39-bit addresses, cached shared walks, 4 KiB pages, no upper half, 40-bit output. */
    WRITE_REGISTER(tcr_el1, 25 | 0x3500 | 1 << 23 | 2u << 30 | 2ull << 32);
    WRITE_REGISTER(ttbr0_el1, top);
    WRITE_REGISTER(sctlr_el1, READ_REGISTER(sctlr_el1) | 1 | 1 << 2 | 1 << 12); /* M, C, I */
}

/* Whole words only: not every emulated distributor takes single bytes. */
static void set_field(uintptr_t table, unsigned interrupt, unsigned bits, uint32_t value)
{
    uintptr_t address = GICD_BASE + table + interrupt * bits / 32 * 4;
    unsigned shift = interrupt * bits % 32;
    mmio_write(address, (mmio_read(address) & ~(((1u << bits) - 1) << shift)) | value << shift);
}

static void switch_interrupt(unsigned interrupt, bool on)
{
    set_field(GICD_PRIORITY, interrupt, 8, PRIORITY);
    uintptr_t table = GICD_BASE + (on ? GICD_ENABLE : GICD_DISABLE);
    mmio_write(table + interrupt / 32 * 4, 1u << interrupt % 32);
}

void platform_start(void)
{
    enable_caches();
    timer_disarm();
    switch_interrupt(VIRTUAL_TIMER, true);
    mmio_write(GICD_BASE + GICD_CONTROL, mmio_read(GICD_BASE + GICD_CONTROL) | 1);
    mmio_write(GICC_BASE + GICC_MASK, 0xf0);
    mmio_write(GICC_BASE + GICC_CONTROL, 1);
}

void platform_describe(void)
{
    record_word("board=" BOARD);
    record_field("cpu", READ_REGISTER(midr_el1));
    record_field("level", entry_level);
    record_field("emulated", mmio_read(GICC_BASE + GICC_IDENTITY) == QEMU_GIC);
}

uint32_t counter_hz(void) { return (uint32_t)READ_REGISTER(cntfrq_el0); }
ticks timer_stamp(void) { return stamp; }
void timer_disarm(void) { WRITE_REGISTER(cntv_ctl_el0, 0); }

/* Xen gives each domain its own offset on the virtual counter, but not on the physical one. */
ticks counter_shared(void)
{
    __asm__ volatile("isb");
    return READ_REGISTER(cntpct_el0);
}

bool timer_arm(ticks deadline)
{
    timer_fired = false;
    if (counter_now() >= deadline)
        return false;
    WRITE_REGISTER(cntv_cval_el0, deadline);
    WRITE_REGISTER(cntv_ctl_el0, 1);
    return true;
}

/* A masked interrupt still ends WFI, so none can slip in between the caller's test and here. */
void halt_once(void)
{
    __asm__ volatile("wfi");
    interrupts_on();
    interrupts_off();
}

bool bench_listen(bool on)
{
    if (!AXI_INTERRUPT)
        return false;
    /* The first target byte reads as this CPU's own bit, or as 0 if there is only one CPU. */
    uint32_t this_cpu = mmio_read(GICD_BASE + GICD_TARGET) & 0xff;
    if (on) {
        set_field(GICD_TARGET, AXI_INTERRUPT, 8, this_cpu ? this_cpu : 1);
        set_field(GICD_TRIGGER, AXI_INTERRUPT, 2, 0); /* level */
    }
    axi_listen(AXI_SOURCE_BASE, AXI_ANSWER_BASE, on);
    switch_interrupt(AXI_INTERRUPT, on);
    return true;
}

void on_interrupt(ticks entered)
{
    uint32_t taken = mmio_read(GICC_BASE + GICC_ACKNOWLEDGE), interrupt = taken & 0x3ff;
    if (AXI_INTERRUPT && interrupt == AXI_INTERRUPT) {
        axi_answer(AXI_SOURCE_BASE, AXI_ANSWER_BASE);
        bench_answered++;
    } else if (interrupt == VIRTUAL_TIMER) {
        /* A hypervisor may still deliver an expiry from before the timer was last set. */
        if (entered >= READ_REGISTER(cntv_cval_el0)) {
            timer_disarm();
            stamp = entered;
            timer_fired = true;
        }
    } else if (interrupt >= FIRST_SPECIAL) {
        return;
    } else {
        switch_interrupt(interrupt, false); /* the boot loader left it on */
    }
    mmio_write(GICC_BASE + GICC_END, taken);
}
