/* Times reading one word of each cache line of a working set, in order.
   Further argument: the working set in KiB. A sample is ACCESSES reads. */
#include "probe.h"

enum { ACCESSES = 1 << 17, LINE = 64, MOST = 100000 };

static volatile char *set;
static int64_t bytes, place;

static int64_t read_lines(void)
{
    int64_t before = now_ns(), at = place, size = bytes;
    volatile char *lines = set;
    for (int i = 0; i < ACCESSES; i++) {
        (void)lines[at];
        at = at + LINE < size ? at + LINE : 0;
    }
    place = at;
    return now_ns() - before;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 1);
    int64_t *samples = allocate(MOST, sizeof *samples), taken = 0;
    bytes = 1024 * atoll(words[5]);
    set = allocate(bytes, 1);
    /* It never sleeps, so at a real-time priority it would starve its core. */
    schedule(0, options.core);
    for (int64_t end = now_ns() + options.warmup; now_ns() < end;)
        read_lines();
    for (int64_t end = now_ns() + options.duration; taken < MOST && (!taken || now_ns() < end);)
        samples[taken++] = read_lines();
    print_samples("samples", samples, taken);
    return 0;
}
