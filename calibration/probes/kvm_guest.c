/* Runs a minimal x86-64 guest under KVM, and prints the guest's own stamps on the host's counter.
   Arguments after the usual ones: INTERVAL_NS EXITS. It runs the exits, then the halted guest and
   the spinning one for half of the warm-up and the duration each. */
#include "probe.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <x86intrin.h>

#include "kvm_guest.h"

enum { LARGE_PAGE = 2 << 20, MOST_LEAVES = 256, MSR_TSC = 0x10 };

extern const char guest_start[], guest_nothing[], guest_kernel_exit[], guest_user_exit[],
    guest_spinning[], guest_halted[], guest_timer[], guest_spurious[], guest_end[];

static struct {
    int vcpu;
    char *memory;
    struct kvm_run *run;
} guest;

static int control(int file, unsigned long request, const void *argument, const char *what)
{
    int answer = ioctl(file, request, argument);
    if (answer < 0)
        quit(UNSUPPORTED, what, "use a host with VT-x or AMD-V, and KVM's own interrupt controller");
    return answer;
}
#define CONTROL(file, request, argument) control(file, request, argument, #request " failed")

static uint64_t address_of(const char *label)
{
    return GUEST_CODE + (label - guest_start);
}

static void lay_out_memory(size_t bytes)
{
    enum { PRESENT_WRITABLE = 3, LARGE = 0x80, CODE_SELECTOR = 8 };
    uint64_t *words = (uint64_t *)guest.memory, *tables = words + GUEST_PAGE_TABLES / 8;
    memcpy(guest.memory + GUEST_CODE, guest_start, guest_end - guest_start);
    tables[0] = (GUEST_PAGE_TABLES + 0x1000) | PRESENT_WRITABLE;
    tables[512] = (GUEST_PAGE_TABLES + 0x2000) | PRESENT_WRITABLE;
    for (size_t page = 0; page < bytes / LARGE_PAGE; page++)
        tables[1024 + page] = page * LARGE_PAGE | LARGE | PRESENT_WRITABLE;
    words[GUEST_DESCRIPTORS / 8 + 1] = 0x00209b0000000000; /* 64-bit code */
    words[GUEST_DESCRIPTORS / 8 + 2] = 0x0000930000000000; /* data */
    const uint64_t gate = CODE_SELECTOR << 16 | UINT64_C(0x8e) << 40; /* an interrupt gate */
    words[GUEST_VECTORS / 8 + 2 * TIMER_VECTOR] = gate | address_of(guest_timer);
    words[GUEST_VECTORS / 8 + 2 * SPURIOUS_VECTOR] = gate | address_of(guest_spurious);
}

static void offer_deadline_timer(int kvm)
{
    enum { X2APIC = 1 << 21, TSC_DEADLINE = 1 << 24 };
    struct kvm_cpuid2 *leaves = allocate(MOST_LEAVES + 1, sizeof(struct kvm_cpuid_entry2));
    leaves->nent = MOST_LEAVES;
    CONTROL(kvm, KVM_GET_SUPPORTED_CPUID, leaves);
    for (unsigned i = 0; i < leaves->nent; i++)
        if (leaves->entries[i].function == 1)
            leaves->entries[i].ecx |= X2APIC | TSC_DEADLINE; /* KVM emulates both on any host */
    CONTROL(guest.vcpu, KVM_SET_CPUID2, leaves);
}

static void enter_long_mode(void)
{
    struct kvm_sregs state;
    CONTROL(guest.vcpu, KVM_GET_SREGS, &state);
    struct kvm_segment flat = {.limit = ~0u, .present = 1, .s = 1, .g = 1};
    state.cs = state.ss = flat;
    state.cs.selector = 8, state.cs.type = 11, state.cs.l = 1;
    state.ss.selector = 16, state.ss.type = 3, state.ss.db = 1;
    state.ds = state.es = state.fs = state.gs = state.ss;
    state.gdt = (struct kvm_dtable){.base = GUEST_DESCRIPTORS, .limit = 3 * 8 - 1};
    state.idt = (struct kvm_dtable){.base = GUEST_VECTORS, .limit = 256 * 16 - 1};
    state.cr3 = GUEST_PAGE_TABLES;
    state.cr4 = 0x20;       /* PAE */
    state.cr0 = 0x80000031; /* paging, protection, native FPU errors */
    state.efer = 0x500;     /* long mode, enabled and active */
    CONTROL(guest.vcpu, KVM_SET_SREGS, &state);
}

static void create_guest(int64_t most_pairs)
{
    int kvm = open("/dev/kvm", O_RDWR);
    if (kvm < 0)
        quit(UNSUPPORTED, "cannot open /dev/kvm", "load KVM's module, and run as root");
    int machine = CONTROL(kvm, KVM_CREATE_VM, NULL);
    CONTROL(machine, KVM_CREATE_IRQCHIP, NULL);
    size_t bytes = ((GUEST_STAMPS + 16 * most_pairs) / LARGE_PAGE + 1) * LARGE_PAGE;
    guest.memory = allocate(bytes, 1);
    lay_out_memory(bytes);
    struct kvm_userspace_memory_region region = {
        .memory_size = bytes, .userspace_addr = (uintptr_t)guest.memory};
    CONTROL(machine, KVM_SET_USER_MEMORY_REGION, &region);
    guest.vcpu = CONTROL(machine, KVM_CREATE_VCPU, NULL);
    int shared = CONTROL(kvm, KVM_GET_VCPU_MMAP_SIZE, NULL);
    guest.run = mmap(NULL, shared, PROT_READ | PROT_WRITE, MAP_SHARED, guest.vcpu, 0);
    if (guest.run == MAP_FAILED)
        quit(UNSUPPORTED, "cannot map the vCPU", "raise `ulimit -l`");
    offer_deadline_timer(kvm);
    enter_long_mode();
}

/* Exact from Linux 5.16 on; before that, the middle of the narrowest of many readings. */
static int64_t counter_offset(void)
{
    int64_t offset = 0, narrowest = INT64_MAX;
    struct kvm_device_attr attribute = {.addr = (uintptr_t)&offset}; /* 0, 0: KVM_VCPU_TSC_OFFSET */
    if (!ioctl(guest.vcpu, KVM_GET_DEVICE_ATTR, &attribute))
        return offset;
    struct kvm_msrs *msrs = allocate(2, sizeof(struct kvm_msr_entry));
    msrs->nmsrs = 1, msrs->entries[0].index = MSR_TSC;
    for (int i = 0; i < 100; i++) {
        int64_t before = __rdtsc();
        CONTROL(guest.vcpu, KVM_GET_MSRS, msrs);
        int64_t width = __rdtsc() - before;
        if (width < narrowest)
            narrowest = width, offset = msrs->entries[0].data - (before + width / 2);
    }
    return offset;
}

static void run_guest(const char *entry, int64_t count, int64_t interval)
{
    struct kvm_regs registers = {.rip = address_of(entry), .rsp = GUEST_STACK, .rflags = 2,
                                 .rdi = GUEST_STAMPS, .r12 = count, .r13 = interval};
    memset(guest.memory + GUEST_STAMPS, 0, 16 * count);
    CONTROL(guest.vcpu, KVM_SET_REGS, &registers);
    do {
        while (ioctl(guest.vcpu, KVM_RUN, 0))
            if (errno != EINTR)
                quit(UNSUPPORTED, "the guest cannot run", "check the kernel's log");
        if (guest.run->exit_reason != KVM_EXIT_IO) {
            fprintf(stderr, "the guest stopped with KVM exit reason %u; use a host with VT-x or "
                            "AMD-V\n", guest.run->exit_reason);
            exit(UNSUPPORTED);
        }
    } while (guest.run->io.port != PORT_DONE);
    /* Let KVM finish that instruction, or it would skip one at the next entry. */
    guest.run->immediate_exit = 1;
    ioctl(guest.vcpu, KVM_RUN, 0);
    guest.run->immediate_exit = 0;
}

/* The host's counter and CLOCK_MONOTONIC at one instant. */
static void read_both_clocks(int64_t pair[2])
{
    int64_t narrowest = INT64_MAX;
    for (int i = 0; i < 100; i++) {
        int64_t before = __rdtsc(), now = now_ns(), width = __rdtsc() - before;
        if (width < narrowest)
            narrowest = width, pair[0] = before + width / 2, pair[1] = now;
    }
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 2);
    int64_t interval = atoll(words[5]), exits = atoll(words[6]), clocks[4];
    int64_t timers = options.duration / 2 / interval + 1, warm = options.warmup / 2 / interval + 1;
    struct {
        const char *name, *entry;
        int64_t warm, count, *stamps;
    } phases[] = {
        {"nothing", guest_nothing, 100, exits, NULL},
        {"kernel_exit", guest_kernel_exit, 100, exits, NULL},
        {"user_exit", guest_user_exit, 100, exits, NULL},
        {"halted", guest_halted, warm, timers, NULL},
        {"running", guest_spinning, warm, timers, NULL},
    };
    enum { PHASES = sizeof phases / sizeof *phases };
    create_guest(100 + exits + warm + timers);
    int64_t khz = CONTROL(guest.vcpu, KVM_GET_TSC_KHZ, NULL);
    read_both_clocks(clocks);
    for (int i = 0; i < PHASES; i++) {
        phases[i].stamps = allocate(2 * phases[i].count, sizeof(int64_t));
        run_guest(phases[i].entry, phases[i].warm + phases[i].count, interval * khz / 1000000);
        int64_t offset = counter_offset(), *stamps = (int64_t *)(guest.memory + GUEST_STAMPS);
        for (int64_t j = 0; j < 2 * phases[i].count; j++)
            phases[i].stamps[j] = stamps[2 * phases[i].warm + j] - offset;
    }
    read_both_clocks(clocks + 2);
    print_value("thread", getpid());
    print_samples("clocks", clocks, 4);
    for (int i = 0; i < PHASES; i++)
        print_samples(phases[i].name, phases[i].stamps, 2 * phases[i].count);
    return 0;
}
