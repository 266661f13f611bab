/* Entry and vectors. The image's first page is also the exception base. */

#define STATUS $12
#define CAUSE $13
#define EPC $14
#define EBASE $15, 1
#define EXCEPTION_CODE 0x7c

    .set noreorder
    .section .text.start, "ax"
    .global _start, halt_once
/* A TLB refill comes here too, and is told from a fresh start by Status.EXL. */
_start:
    mfc0    $k0, STATUS
    andi    $k0, $k0, 6
    xori    $k0, $k0, 2
    beqz    $k0, fault
    nop
    lui     $t0, 0x40               /* EBase may change only while Status.BEV is set */
    mtc0    $t0, STATUS
    ehb
    la      $t0, _start
    mtc0    $t0, EBASE
    mtc0    $zero, CAUSE            /* one vector for everything, and Count running */
    ehb
    mtc0    $zero, STATUS
    ehb
    la      $t0, zeroed_start
    la      $sp, image_end
1:  addiu   $t0, $t0, 4
    bne     $t0, $sp, 1b
    sw      $zero, -4($t0)
    j       firmware_main
    addiu   $sp, $sp, -16

fault:
    mfc0    $a0, CAUSE
    mfc0    $a1, EPC
    j       report_fault
    nop

halt_once:
    ei
    ehb
    wait
awake:
    di
    jr.hb   $ra
    nop

    .org 0x180
    mfc0    $k0, $9                 /* Count */
    mfc0    $k1, CAUSE
    andi    $k1, $k1, EXCEPTION_CODE
    bnez    $k1, fault
    lui     $k1, %hi(stamp)
    sw      $k0, %lo(stamp)($k1)
    addiu   $k0, $k0, -1
    mtc0    $k0, $11                /* writing Compare acknowledges the interrupt */
    li      $k0, 1
    lui     $k1, %hi(timer_fired)
    sb      $k0, %lo(timer_fired)($k1)
    /* An interrupt just before WAIT must not return into it, or the core would sleep on. */
    mfc0    $k0, EPC
    la      $k1, halt_once
    subu    $k0, $k0, $k1
    sltiu   $k0, $k0, awake - halt_once
    beqz    $k0, 1f
    addiu   $k1, $k1, awake - halt_once
    mtc0    $k1, EPC
1:  ehb
    eret
