/* Holes in a spinning thread's own execution: ticks, interrupts, firmware, stolen time.
   Further argument: the most samples to keep. */
#include "probe.h"

/* Resting a tenth of the time keeps RT throttling, at 95%, from making holes of its own. */
#define SPIN (SECOND / 1000 * 45)
#define REST (SECOND / 1000 * 5)

int main(int count, char **words)
{
    struct options options = begin(count, words, 1);
    int64_t most = atoll(words[5]), *samples = allocate(most, sizeof *samples);
    int64_t threshold = gap_threshold(), taken = 0, watched = 0;
    int64_t end = now_ns() + options.warmup + options.duration;
    sleep_until(end - options.duration);
    do {
        int64_t start = now_ns(), last = start;
        while (last < start + SPIN && taken < most) {
            int64_t now = now_ns();
            if (now - last > threshold)
                samples[taken++] = now - last;
            last = now;
        }
        watched += last - start;
        sleep_until(last + REST);
    } while (now_ns() < end && taken < most);
    print_samples("samples", samples, taken);
    print_value("watched", watched);
    print_value("threshold", threshold);
    return 0;
}
