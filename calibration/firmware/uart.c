/* Polled serial ports. The line's speed stays as the boot loader set it. */
#include "mmio.h"
#include "platform.h"

#define CADENCE 1
#define PL011 2
#define NS16550 3

#if UART == CADENCE

enum { CONTROL = 0x00, STATUS = 0x2c, DATA = 0x30 };
enum { RECEIVE_ON = 0x04, SEND_ON = 0x10, RECEIVE_EMPTY = 0x02, SEND_FULL = 0x10 };

static uint32_t get(unsigned offset) { return mmio_read(UART_BASE + offset); }
static void set(unsigned offset, uint32_t value) { mmio_write(UART_BASE + offset, value); }
static bool can_send(void) { return !(get(STATUS) & SEND_FULL); }
static bool can_receive(void) { return !(get(STATUS) & RECEIVE_EMPTY); }
void uart_start(void) { set(CONTROL, RECEIVE_ON | SEND_ON); }

#elif UART == PL011

enum { DATA = 0x00, FLAGS = 0x18 };
enum { RECEIVE_EMPTY = 0x10, SEND_FULL = 0x20 };

static uint32_t get(unsigned offset) { return mmio_read(UART_BASE + offset); }
static void set(unsigned offset, uint32_t value) { mmio_write(UART_BASE + offset, value); }
static bool can_send(void) { return !(get(FLAGS) & SEND_FULL); }
static bool can_receive(void) { return !(get(FLAGS) & RECEIVE_EMPTY); }
/* Xen's emulated port has no control register and is always on. */
void uart_start(void) {}

#elif UART == NS16550

enum { DATA = 0, INTERRUPT_ENABLE = 1, LINE_STATUS = 5 };
enum { DATA_READY = 0x01, SEND_EMPTY = 0x20 };

#if UART_STRIDE == 1
static uint32_t get(unsigned index) { return ((volatile uint8_t *)UART_BASE)[index]; }
static void set(unsigned index, uint32_t value) { ((volatile uint8_t *)UART_BASE)[index] = value; }
#else
static uint32_t get(unsigned index) { return mmio_read(UART_BASE + index * UART_STRIDE); }
static void set(unsigned index, uint32_t value)
{
    mmio_write(UART_BASE + index * UART_STRIDE, value);
}
#endif
static bool can_send(void) { return get(LINE_STATUS) & SEND_EMPTY; }
static bool can_receive(void) { return get(LINE_STATUS) & DATA_READY; }
void uart_start(void) { set(INTERRUPT_ENABLE, 0); }

#else
#error "UART must be CADENCE, PL011 or NS16550"
#endif

void uart_put(char character)
{
    while (!can_send())
        ;
    set(DATA, (uint8_t)character);
}

int uart_get(void)
{
    return can_receive() ? (int)(get(DATA) & 0xff) : -1;
}
