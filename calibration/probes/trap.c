/* A VM exit and entry: CPUID always traps to the hypervisor. Further argument: SAMPLES. */
#include "probe.h"

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

static int64_t round_trip(void)
{
    unsigned leaf = 0, b, c, d;
    int64_t before = now_ns();
    __cpuid(leaf, leaf, b, c, d);
    __asm__ volatile("" : : "r"(leaf), "r"(b), "r"(c), "r"(d) : "memory");
    return now_ns() - before;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 1);
    int64_t wanted = atoll(words[5]), *samples = allocate(wanted, sizeof *samples);
    int64_t taken = sample_in_bursts(options, round_trip, samples, wanted);
    print_value("clock", clock_cost());
    print_samples("samples", samples, taken);
    return 0;
}
#else
int main(void)
{
    fputs("only on x86 can a Linux process trap straight to the hypervisor; "
          "use the firmware's trap probe\n", stderr);
    return UNSUPPORTED;
}
#endif
