/* The disk, the timer, and the two ways in which this machine and the host wake each other. */
#include "machine.h"

enum { DATA = 0x1F0, COUNT = 0x1F2, ADDRESS, DRIVE = 0x1F6, COMMAND, CONTROL = 0x3F6 };
enum { READ = 0x20, WRITE = 0x30, BUSY = 0x80, NO_INTERRUPTS = 2, BY_ADDRESS = 0xE0 };
enum { APIC_BASE = 0x1B, APIC_DONE = 0x80B, APIC_ENABLE = 0x80F };
enum { TIMER_VECTOR = 0x832, TIMER_COUNT = 0x838, TIMER_DIVISOR = 0x83E };

static void out(uint16_t port, uint8_t value) {
  __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static void await_disk(void) {
  uint8_t status;
  do __asm__ volatile("inb %1, %0" : "=a"(status) : "d"((uint16_t)COMMAND));
  while (status & BUSY);
}

static void command(uint8_t code, uint64_t offset, size_t size) {
  uint64_t sector = offset / SECTOR;
  out(DRIVE, (uint8_t)(BY_ADDRESS | sector >> 24));
  out(COUNT, (uint8_t)(size / SECTOR));
  for (int i = 0; i < 3; i++) out((uint16_t)(ADDRESS + i), (uint8_t)(sector >> 8 * i));
  out(COMMAND, code);
}

void disk_read(void *data, uint64_t offset, size_t size) {
  command(READ, offset, size);
  for (; size; size -= SECTOR) {
    size_t words = SECTOR / 4;
    await_disk();
    __asm__ volatile("rep insl" : "+D"(data), "+c"(words) : "d"(DATA) : "memory");
  }
}

void disk_write(const void *data, uint64_t offset, size_t size) {
  command(WRITE, offset, size);
  for (; size; size -= SECTOR) {
    size_t words = SECTOR / 4;
    await_disk();
    __asm__ volatile("rep outsl" : "+S"(data), "+c"(words) : "d"(DATA) : "memory");
  }
  await_disk();
}

/* Bochs copies this port to its standard output. */
void ring_host(void) { out(0xE9, '\a'); }

/* Stops in the Bochs debugger, which sleeps until the host tells it to continue. */
void wait_for_host(void) { __asm__ volatile("xchg %%bx, %%bx" : : : "memory"); }

void write_msr(uint32_t number, uint64_t value) {
  __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"((uint32_t)(value >> 32)));
}

void start_devices(void) {
  out(0x21, 0xFF), out(0xA1, 0xFF); /* silence the old interrupt controllers */
  out(CONTROL, NO_INTERRUPTS);
  write_msr(APIC_BASE, 0xFEE00D00);
  write_msr(APIC_ENABLE, 0x1FF);
  write_msr(TIMER_DIVISOR, 0xB);
  write_msr(TIMER_VECTOR, 32);
}

/* The timer counts instructions. */
void set_timer(uint64_t microseconds) { write_msr(TIMER_COUNT, 23 * microseconds); }

void acknowledge_timer(void) { write_msr(APIC_DONE, 0); }
