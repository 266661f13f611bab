/* A dom0 that gives the guests their weights and caps, says so, and then sleeps for good.
 * SCHEDULER is Xen's number for it; SHARES is "{weight, cap}, ..." in the order of the domains.
 * Xen 4.17's interface. The MMU stays off, so a pointer is an address that Xen understands. */
#include <stdint.h>

enum { CONSOLE = 18, DOMCTL = 36, SCHEDULER_OPERATION = 16, INTERFACE = 0x15, PUT = 0, GET = 1 };

struct request {
    uint32_t command, interface;
    uint16_t domain, padding[3];
    uint32_t scheduler, direction;
    uint16_t weight, cap;
    uint8_t rest[132];
} __attribute__((aligned(8)));

__asm__(".section .text.start, \"ax\"\n"
        ".global _start\n"
        "_start: b 1f\n .long 0\n .quad 0, 0x10000, 0xa, 0, 0, 0\n .ascii \"ARM\\x64\"\n .long 0\n"
        "1: adr x0, image_end\n mov sp, x0\n bl configure\n"
        "2: wfi\n b 2b\n"
        ".text");

static long hypercall(long number, long first, long second, long third)
{
    register long x16 __asm__("x16") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
    __asm__ volatile("hvc #0xea1" : "+r"(x16), "+r"(x0), "+r"(x1), "+r"(x2) : : "memory");
    return x0;
}

static struct request request = {SCHEDULER_OPERATION, INTERFACE, .scheduler = SCHEDULER};

static int exchange(uint32_t direction, uint16_t weight, uint16_t cap)
{
    request.direction = direction, request.weight = weight, request.cap = cap;
    return hypercall(DOMCTL, (long)&request, 0, 0) == 0;
}

void configure(void)
{
    static const uint16_t shares[][2] = {SHARES};
    int good = 1;
    for (unsigned index = 0; index < sizeof shares / sizeof *shares; index++) {
        request.domain = index + 1;
        good &= exchange(PUT, shares[index][0], shares[index][1]) && exchange(GET, 0, 0);
        good &= request.weight == shares[index][0] && request.cap == shares[index][1];
    }
    hypercall(CONSOLE, 0, 11, (long)(good ? "shares set\n" : "shares bad\n"));
}
