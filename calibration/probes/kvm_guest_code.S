/* The guest, in 64-bit mode. Each entry takes a count in r12, writes that many pairs of stamps
   from rdi on, and then writes to PORT_DONE. The timer's entries take an interval in r13. */
#include "kvm_guest.h"

#define MSR_APIC_BASE 0x1b
#define MSR_TSC_DEADLINE 0x6e0
#define MSR_END_OF_INTERRUPT 0x80b
#define MSR_SPURIOUS 0x80f
#define MSR_TIMER 0x832
#define X2APIC_ON 0xc00
#define APIC_ON 0x100
#define DEADLINE_MODE 0x40000

.macro stamp
    lfence
    rdtsc
    lfence
    shl     $32, %rdx
    or      %rdx, %rax
.endm

.macro write_msr number, value
    mov     $\number, %ecx
    mov     $\value, %eax
    xor     %edx, %edx
    wrmsr
.endm

.macro repeat label
    add     $16, %rdi
    dec     %r12
    jnz     \label
    out     %al, $PORT_DONE
.endm

.macro timed name, instruction:vararg
    .global \name
\name:
    stamp
    mov     %rax, (%rdi)
    xor     %eax, %eax
    \instruction
    stamp
    mov     %rax, 8(%rdi)
    repeat  \name
.endm

    .section .rodata
    .global guest_start, guest_spinning, guest_halted, guest_timer, guest_spurious, guest_end
guest_start:
    timed   guest_nothing, nop
    timed   guest_kernel_exit, cpuid
    timed   guest_user_exit, out %al, $PORT_ECHO

guest_spinning:
    call    start_apic
1:  call    arm
    sti
2:  cmpq    $0, 8(%rdi)             /* no PAUSE, which may exit */
    je      2b
    cli
    repeat  1b

guest_halted:
    call    start_apic
1:  call    arm
2:  sti                             /* takes effect after HLT has begun */
    hlt
    cli
    cmpq    $0, 8(%rdi)
    je      2b
    repeat  1b

start_apic:
    mov     $MSR_APIC_BASE, %ecx
    rdmsr
    or      $X2APIC_ON, %eax
    wrmsr
    write_msr MSR_SPURIOUS, (APIC_ON | SPURIOUS_VECTOR)
    write_msr MSR_TIMER, (DEADLINE_MODE | TIMER_VECTOR)
    ret

arm:
    stamp
    add     %r13, %rax
    mov     %rax, (%rdi)
    mov     %rax, %rdx
    shr     $32, %rdx
    mov     $MSR_TSC_DEADLINE, %ecx
    wrmsr
    ret

/* It interrupts only the two waiting loops, which keep nothing in rax, rcx or rdx. */
guest_timer:
    stamp
    mov     %rax, 8(%rdi)
    write_msr MSR_END_OF_INTERRUPT, 0
guest_spurious:
    iretq
guest_end:

    .section .note.GNU-stack, "", @progbits
