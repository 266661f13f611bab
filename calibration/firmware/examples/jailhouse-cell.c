/* The firmware as a Jailhouse inmate on a Zynq UltraScale+ with 2 GB. Put this file in Jailhouse's
 * configs/arm64/ as hyperlag.c and build there. With a root cell made from the Ultra96's:
 *     jailhouse cell create hyperlag.cell
 *     jailhouse cell load hyperlag firmware.bin
 *     jailhouse cell start hyperlag
 * The root cell must map the bench (0xa0000000, 256 KiB, I/O) and this cell's RAM, own interrupt
 * 121, and run a Linux that mem= keeps out of that RAM. */
#include <jailhouse/types.h>
#include <jailhouse/cell-config.h>

#define CORE 3
#define RAM 0x7b000000
#define BENCH_INTERRUPT 121
#define FIRST_SHARED_INTERRUPT 32
#define BENCH_PIN (BENCH_INTERRUPT - FIRST_SHARED_INTERRUPT)

#define READ_WRITE (JAILHOUSE_MEM_READ | JAILHOUSE_MEM_WRITE)
#define DEVICE(address) \
    {.phys_start = address, .virt_start = address, .size = 0x1000, \
     .flags = READ_WRITE | JAILHOUSE_MEM_IO | JAILHOUSE_MEM_ROOTSHARED}

struct {
    struct jailhouse_cell_desc cell;
    __u64 cpus[1];
    struct jailhouse_memory regions[4];
    struct jailhouse_irqchip distributor[1];
} __attribute__((packed)) config = {
    .cell = {
        .signature = JAILHOUSE_CELL_DESC_SIGNATURE,
        .revision = JAILHOUSE_CONFIG_REVISION,
#ifdef JAILHOUSE_ARM64 /* the field came after release 0.12 */
        .architecture = JAILHOUSE_ARM64,
#endif
        .name = "hyperlag",
        /* The firmware answers no management messages. */
        .flags = JAILHOUSE_CELL_PASSIVE_COMMREG,
        .cpu_set_size = sizeof(config.cpus),
        .num_memory_regions = ARRAY_SIZE(config.regions),
        .num_irqchips = ARRAY_SIZE(config.distributor),
    },
    .cpus = {1 << CORE},
    .regions = {
        {.phys_start = RAM, .virt_start = 0, .size = 0x200000,
         .flags = READ_WRITE | JAILHOUSE_MEM_EXECUTE | JAILHOUSE_MEM_LOADABLE},
        DEVICE(0xff010000), /* UART1 */
        DEVICE(0xa0000000), /* the source GPIO */
        DEVICE(0xa0010000), /* the answer GPIO */
    },
    .distributor = {{
        .address = 0xf9010000,
        .pin_base = FIRST_SHARED_INTERRUPT,
        .pin_bitmap = {[BENCH_PIN / 32] = 1u << BENCH_PIN % 32},
    }},
};
