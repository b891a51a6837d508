/* What QEMU's Cortex-M board needs before newlib starts. Link .vectors at address 0. */
#include <stdint.h>

void _start(void);

static void reset(void) {
  *(volatile uint32_t *)0xE000ED88 = 0xF << 20; /* turns the float unit on */
  _start();
}

__attribute__((section(".vectors"), used)) static const struct {
  uintptr_t stack;
  void (*reset)(void);
} vectors = {0x20100000, reset};
