/* Takes commands from a built-in script, then from the serial line. See docs/how-to/firmware.md. */
#include "experiments.h"
#include "records.h"

/* Commands to run at start-up, separated by semicolons. */
#ifndef SCRIPT
#define SCRIPT ""
#endif

/* Xen breaks a guest's line at 128 bytes. */
enum { ARGUMENTS = 4, VALUES_PER_LINE = 8, NANOSECONDS_PER_SECOND = 1000000000 };

struct command {
    const char *name;
    uint64_t arguments[ARGUMENTS];
};

/* Set by `at`: the next experiment's window opens then, however late this guest wakes. */
static ticks appointment;
static ticks elapsed;

static bool is(const struct command *command, const char *name)
{
    const char *given = command->name;
    for (; *name; name++, given++)
        if (*name != *given)
            return false;
    return *given == ' ' || *given == ';' || *given == '\0';
}

static ticks to_ticks(uint64_t nanoseconds)
{
    uint32_t rest, unused;
    uint64_t seconds = divide(nanoseconds, NANOSECONDS_PER_SECOND, &rest);
    uint64_t fraction = (uint64_t)rest * counter_hz();
    return seconds * counter_hz() + divide(fraction, NANOSECONDS_PER_SECOND, &unused);
}

static void say_hello(void)
{
    record_open("hello");
    record_field("version", RECORD_VERSION);
    record_field("hz", counter_hz());
    platform_describe();
    record_close();
}

static void say_done(void)
{
    record_open("done");
    record_field("count", result.count);
    record_field("dropped", result.dropped);
    record_field("check", result.check);
    record_field("elapsed", elapsed);
    if (result.error)
        record_word(result.error);
    record_close();
}

/* Each line starts with its first value's index, so the host can ask again for what it lost. */
static void send_values(uint64_t first, uint64_t count)
{
    uint64_t end = count && first + count < result.count ? first + count : result.count;
    for (uint64_t index = first; index < end;) {
        record_open("data");
        record_number(index);
        for (int column = 0; column < VALUES_PER_LINE && index < end; column++)
            record_number(result.values[index++]);
        record_close();
    }
}

static void measure(const struct command *command, ticks appointed)
{
    const uint64_t *given = command->arguments;
    ticks first = to_ticks(given[0]), second = to_ticks(given[1]);
    ticks third = to_ticks(given[2]), fourth = to_ticks(given[3]);
    bool halted = is(command, "halt"), pairs_fit = given[0] <= CAPACITY / 2;
    sleep_until(appointed);
    ticks start = appointed ? appointed : counter_now();
    if (is(command, "trap") && pairs_fit)
        measure_trap((uint32_t)given[0]);
    else if ((halted || is(command, "spin")) && given[0] <= CAPACITY && second < INT32_MAX / 2)
        measure_latency((uint32_t)given[0], second, halted);
    else if (is(command, "gaps") && second)
        measure_gaps(appointed ? start : counter_now(), first, second);
    else if (is(command, "jobs") && second && fourth)
        measure_jobs(start, first, second, third, fourth);
    else if (is(command, "adpcm") && pairs_fit && given[1] <= ADPCM_CAPACITY)
        measure_adpcm((uint32_t)given[0], (uint32_t)given[1]);
    else if (is(command, "bench"))
        serve_bench(first ? start + first : (ticks)1 << 56, given[1]);
    else
        result.error = "error=command";
    elapsed = counter_now() - start;
}

static void execute(const struct command *command)
{
    if (is(command, "at")) {
        appointment = to_ticks(command->arguments[0]) - counter_shared() + counter_now();
        return;
    }
    ticks start = appointment;
    appointment = 0;
    if (is(command, "hello")) {
        say_hello();
    } else if (is(command, "send")) {
        sleep_until(start);
        send_values(command->arguments[0], command->arguments[1]);
    } else {
        result.count = result.dropped = result.check = 0;
        result.error = 0;
        measure(command, start);
    }
}

/* Read "NAME NUMBER ..." up to a semicolon, and return where the next command starts. */
static const char *parse(const char *text, struct command *command)
{
    while (*text == ' ')
        text++;
    command->name = text;
    while (*text && *text != ' ' && *text != ';')
        text++;
    for (int index = 0; index < ARGUMENTS; index++) {
        while (*text == ' ')
            text++;
        uint64_t number = 0;
        for (; *text >= '0' && *text <= '9'; text++)
            number = number * 10 + (uint64_t)(*text - '0');
        command->arguments[index] = number;
    }
    while (*text && *text++ != ';')
        ;
    return text;
}

static void run(const char *script)
{
    struct command command;
    while (*script) {
        script = parse(script, &command);
        execute(&command);
    }
}

/* Any exception but an interrupt ends here. */
void report_fault(uintptr_t cause, uintptr_t address)
{
    record_open("fault");
    record_field("cause", cause);
    record_field("address", address);
    record_close();
    for (;;)
        ;
}

void firmware_main(void)
{
    platform_start();
    uart_start();
    say_hello();
    run(SCRIPT);
    say_done();
    /* A request starts with "request NUMBER". One that the host repeats is not run twice. */
    for (uint64_t previous = 0;;) {
        struct command request;
        const char *script = parse(record_receive(), &request);
        if (!is(&request, "request"))
            continue; /* our own output, echoed by a terminal */
        record_open("ok");
        record_number(request.arguments[0]);
        record_close();
        if (request.arguments[0] != previous)
            run(script);
        previous = request.arguments[0];
        say_done();
    }
}
