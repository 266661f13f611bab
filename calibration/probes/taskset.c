/* Runs tasks for real, a thread each, and prints every job's response.

   usage: taskset FILE. The file holds LENGTH_NS TASKS, and then for each task
       CLASS PRIORITY BUDGET PERIOD SERVER_DEADLINE PROMPT OVERRUN DEADLINE GROUP CORES JOBS
   its core numbers, and DUE WORK for each job. GROUP is a cgroup.procs file, or "-". */
#include "probe.h"
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { FAIR = 0, FIFO = 1, ROUND_ROBIN = 2, DEADLINE = 6 }; /* the kernel's numbers */
enum { QUEUE, SKIP, ABORT };
enum { UNFINISHED = -1, SKIPPED = -2, ABORTED = -3 };

#define PROMPT_EVERY 10000
#define ALIGNMENT (SECOND / 10)

struct task {
    int class, priority, prompt, overrun;
    int64_t budget, period, server_deadline, deadline, jobs;
    int64_t *due, *work, *response;
    char group[512];
    cpu_set_t cores;
    pthread_t thread;
    pid_t process;
};

struct attributes { /* struct sched_attr, which older C libraries lack */
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
};

static int64_t origin, end, threshold;

/* Spin for `work` of the thread's own time, and return the instant it is done, or 0 at `limit`.
   The kernel's CPU clock would book interrupts as work, and so hide the overhead under test;
   a counted loop would vary with the clock rate. So steps of the clock count unless they are gaps. */
static int64_t execute(int64_t work, int64_t limit, int prompt)
{
    int64_t last = now_ns(), prompted = last;
    while (work > 0) {
        if (prompt && last - prompted > PROMPT_EVERY) {
            /* Asking for its CPU time makes the kernel check the budget, as HRTICK would. */
            struct timespec unused;
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &unused);
            prompted = last;
        }
        int64_t now = now_ns();
        if (now - last <= threshold)
            work -= now - last;
        if ((last = now) > limit)
            return 0;
    }
    return last;
}

static void join_class(const struct task *task)
{
    struct attributes wanted = {.size = sizeof wanted, .policy = task->class};
    if (task->class == DEADLINE) {
        wanted.runtime = task->budget;
        wanted.deadline = task->server_deadline;
        wanted.period = task->period;
    } else if (task->class == FAIR) {
        wanted.nice = task->priority;
    } else {
        wanted.priority = task->priority;
    }
    pin(&task->cores);
    prctl(PR_SET_TIMERSLACK, 1UL);
    if (syscall(SYS_sched_setattr, 0, &wanted, 0))
        quit(UNSUPPORTED, "a task's scheduling class is refused",
             errno == EBUSY ? "lower the budgets" : "run as root, with every core allowed");
}

static void *run(void *argument)
{
    struct task *task = argument;
    join_class(task);
    int64_t free_from = 0;
    for (int64_t job = 0; job < task->jobs; job++) {
        int64_t due = origin + task->due[job];
        if (task->overrun == SKIP && due < free_from) {
            task->response[job] = SKIPPED;
            continue;
        }
        if (due > free_from)
            sleep_until(due);
        int aborts = task->overrun == ABORT && due + task->deadline < end;
        int64_t done = execute(task->work[job], aborts ? due + task->deadline : end, task->prompt);
        if (!done && !aborts)
            break;
        task->response[job] = done ? done - due : ABORTED;
        free_from = done ? done : now_ns();
    }
    return NULL;
}

/* A cgroup takes whole processes, so a task with a quota is a process. */
static void start(struct task *task)
{
    if (!strcmp(task->group, "-")) {
        task->thread = spawn(run, task);
        return;
    }
    if ((task->process = fork()) < 0)
        quit(UNSUPPORTED, "cannot start a process", "raise the limit on processes");
    if (task->process)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    FILE *group = fopen(task->group, "w");
    if (!group || fprintf(group, "%d\n", getpid()) < 0 || fclose(group))
        quit(UNSUPPORTED, "cannot join the cgroup", "run as root");
    run(task);
    _exit(0);
}

static void finish(struct task *task)
{
    int status = 0;
    if (!task->process)
        pthread_join(task->thread, NULL);
    else if (waitpid(task->process, &status, 0) < 0 || status)
        exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

static int64_t number(FILE *file)
{
    int64_t value;
    if (fscanf(file, "%" SCNd64, &value) != 1)
        quit(1, "the task file is cut short", "check the target's free space");
    return value;
}

static void read_task(FILE *file, struct task *task)
{
    task->class = number(file);
    task->priority = number(file);
    task->budget = number(file);
    task->period = number(file);
    task->server_deadline = number(file);
    task->prompt = number(file);
    task->overrun = number(file);
    task->deadline = number(file);
    if (fscanf(file, "%511s", task->group) != 1)
        quit(1, "the task file is cut short", "check the target's free space");
    int64_t cores = number(file);
    task->jobs = number(file);
    while (cores--) {
        int core = number(file);
        CPU_SET(core, &task->cores);
    }
    task->due = allocate(3 * task->jobs, sizeof(int64_t));
    task->work = task->due + task->jobs;
    task->response = task->work + task->jobs;
    for (int64_t job = 0; job < task->jobs; job++) {
        task->due[job] = number(file);
        task->work[job] = number(file);
        task->response[job] = UNFINISHED;
    }
}

int main(int count, char **words)
{
    FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
    if (!file)
        quit(2, "cannot read the task file", "give its path as the only argument");
    int64_t length = number(file), total = number(file);
    struct task *tasks = calloc(total, sizeof *tasks);
    for (int i = 0; i < total; i++)
        read_task(file, &tasks[i]);
    fclose(file);
    end_within(length);
    threshold = gap_threshold();
    /* Time 0 falls on a scheduler tick, as it does in the model. */
    origin = (now_ns() / ALIGNMENT + 2) * ALIGNMENT;
    end = origin + length;
    for (int i = 0; i < total; i++)
        start(&tasks[i]);
    for (int i = 0; i < total; i++)
        finish(&tasks[i]);
    for (int i = 0; i < total; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        print_samples(name, tasks[i].response, tasks[i].jobs);
    }
    return 0;
}
