/* One segment, starting at load_address. The stack ends the image and grows down. */
ENTRY(_start)
SECTIONS
{
    . = load_address;
    .text : { *(.text.start) *(.text*) *(.rodata*) *(.data*) }
    .bss : ALIGN(4096) {
        zeroed_start = .;
        *(.bss*)
        . = ALIGN(16) + 16K;
        image_end = .;
    }
    image_bytes = ABSOLUTE(image_end - _start);
    /DISCARD/ : { *(.note*) *(.eh_frame*) *(.comment) *(.MIPS.abiflags) *(.reginfo) }
}
