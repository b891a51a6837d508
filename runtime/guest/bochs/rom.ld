/* The 64 KB that Bochs runs in place of a BIOS. Variables are in low memory, and start as zeros. */
OUTPUT_FORMAT(binary)
SECTIONS {
  .bss 0x10000 (NOLOAD) : { *(.bss*) *(COMMON) }
  .rom 0xF0000 : { *(.boot) *(.text*) *(.rodata*) . = 0xFFF0; *(.reset) . = 0x10000; }
  /DISCARD/ : { *(*) }
}
