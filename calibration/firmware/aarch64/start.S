/* Entry and vectors. The image runs at any 4 KiB-aligned address, and at EL1, EL2 or EL3. */

#define MASKED_EL1H 0x3c5
#define SCTLR_RESERVED 0x30d00800

    .section .text.start, "ax"
    .global _start
/* Linux's Image header, which Xen and U-Boot ask for. Jailhouse just jumps to its first word. */
_start:
    b       enter
    .long   0
    .quad   0                       /* offset from a 2 MiB boundary */
    .long   image_bytes, 0
    .quad   0xa                     /* little-endian, 4 KiB pages, any address */
    .quad   0, 0, 0
    .ascii  "ARM\x64"
    .long   0

enter:
    msr     daifset, #0xf
    ldr     x0, =SCTLR_RESERVED
    msr     sctlr_el1, x0           /* MMU and caches off until there are page tables */
    isb
    mrs     x19, CurrentEL
    lsr     x19, x19, #2
    adr     x0, at_el1
    mov     x1, #MASKED_EL1H
    cmp     x19, #2
    b.lo    at_el1
    b.eq    at_el2
    msr     elr_el3, x0
    msr     spsr_el3, x1
    mov     x0, #0x430              /* secure, 64-bit EL1 */
    msr     scr_el3, x0
    eret
at_el2:
    msr     elr_el2, x0
    msr     spsr_el2, x1
    mov     x0, #(1 << 31)          /* 64-bit EL1, nothing trapped */
    msr     hcr_el2, x0
    mov     x0, #3                  /* EL1 may read the physical counter */
    msr     cnthctl_el2, x0
    msr     cntvoff_el2, xzr
    mrs     x0, midr_el1
    msr     vpidr_el2, x0
    eret

at_el1:
    /* Drop what the loader left in the caches, or it would hide what is written uncached. */
    adr     x0, zeroed_start
    adr     x1, image_end
1:  dc      civac, x0
    add     x0, x0, #16
    cmp     x0, x1
    b.lo    1b
    dsb     sy
    adr     x0, zeroed_start
2:  stp     xzr, xzr, [x0], #16
    cmp     x0, x1
    b.lo    2b
    msr     spsel, #1
    mov     sp, x1
    adr     x0, entry_level
    str     w19, [x0]
    adr     x0, vectors
    msr     vbar_el1, x0
    isb
    b       firmware_main

fault:
    mrs     x0, esr_el1
    mrs     x1, far_el1
    b       report_fault

.macro faults count
    .rept \count
    .balign 128
    b       fault
    .endr
.endm

    .balign 2048
vectors:
    faults 5
    .balign 128
    /* x28 is kept from the compiler so that the counter can be read before anything is saved.
     * Taking the exception has synchronised the pipeline already. */
    mrs     x28, cntvct_el0
    stp     x0, x1, [sp, #-160]!
    stp     x2, x3, [sp, #16]
    stp     x4, x5, [sp, #32]
    stp     x6, x7, [sp, #48]
    stp     x8, x9, [sp, #64]
    stp     x10, x11, [sp, #80]
    stp     x12, x13, [sp, #96]
    stp     x14, x15, [sp, #112]
    stp     x16, x17, [sp, #128]
    stp     x18, x30, [sp, #144]
    mov     x0, x28
    bl      on_interrupt
    ldp     x18, x30, [sp, #144]
    ldp     x16, x17, [sp, #128]
    ldp     x14, x15, [sp, #112]
    ldp     x12, x13, [sp, #96]
    ldp     x10, x11, [sp, #80]
    ldp     x8, x9, [sp, #64]
    ldp     x6, x7, [sp, #48]
    ldp     x4, x5, [sp, #32]
    ldp     x2, x3, [sp, #16]
    ldp     x0, x1, [sp], #160
    eret
    faults 10
