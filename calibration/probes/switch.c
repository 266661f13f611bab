/* Two threads on one core hand a semaphore to and fro. Further argument: SAMPLES. */
#include "probe.h"
#include <semaphore.h>

static sem_t there, back;

static void *answer(void *unused)
{
    for (;;) {
        sem_wait(&there);
        sem_post(&back);
    }
    return unused;
}

static int64_t there_and_back(void)
{
    int64_t before = now_ns();
    sem_post(&there);
    sem_wait(&back);
    return now_ns() - before;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 1);
    int64_t wanted = atoll(words[5]), *samples = allocate(wanted, sizeof *samples);
    /* On two cores this would time a wake-up from idle instead. */
    if (options.core < 0)
        schedule(options.priority, sched_getcpu());
    sem_init(&there, 0, 0);
    sem_init(&back, 0, 0);
    spawn(answer, NULL);
    int64_t taken = sample_in_bursts(options, there_and_back, samples, wanted);
    print_value("clock", clock_cost());
    print_samples("samples", samples, taken);
    return 0;
}
