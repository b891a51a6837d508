/* Pages appear when first touched: the arena's from the disk, and all others as zeros. */
#include "machine.h"

enum { PRESENT = 1, WRITABLE = 2, USER = 4, DIRTY = 0x40, LARGE = 0x80, FORBIDDEN = 0x200 };
#define FRAME 0xFFFFFFF000ul
#define WINDOW (1ul << 39) /* all of physical memory appears here */
#define ROOT 0x1000ul      /* boot.S made the first three tables */
#define FIRST_FRAME (2ul << 20)

static uint64_t fresh_bytes, free_frames, mapped_bytes, arena_extent;

static uint64_t *at(uint64_t entry) { return (uint64_t *)(WINDOW + (entry & FRAME)); }

void start_paging(void) {
  volatile uint64_t *root = (uint64_t *)ROOT, *upper = root + 3 * 512, *lower = root + 4 * 512;
  for (uint64_t i = 0; i < MEMORY_SIZE >> 21; i++) lower[i] = i << 21 | LARGE | WRITABLE | PRESENT;
  upper[0] = (uint64_t)lower | WRITABLE | PRESENT;
  root[WINDOW >> 39] = (uint64_t)upper | WRITABLE | PRESENT;
}

/* Zeroed; 0 if there is none left. */
static uint64_t take_frame(void) {
  uint64_t frame = free_frames;
  if (!frame) {
    if (FIRST_FRAME + fresh_bytes == MEMORY_SIZE) return 0;
    return FIRST_FRAME + (fresh_bytes += PAGE) - PAGE;
  }
  void *data = at(frame);
  size_t words = PAGE / 8;
  free_frames = *at(frame);
  __asm__ volatile("rep stosq" : "+D"(data), "+c"(words) : "a"(0ul) : "memory");
  return frame;
}

static uint64_t *entry_for(uint64_t address) {
  uint64_t *table = at(ROOT);
  for (int shift = 39; shift > 12; shift -= 9) {
    uint64_t *entry = &table[address >> shift & 511];
    if (!*entry) *entry = take_frame() | USER | WRITABLE | PRESENT;
    table = at(*entry);
  }
  return &table[address >> 12 & 511];
}

static void change(uint64_t address, uint64_t *entry, uint64_t value) {
  bool cached = *entry & PRESENT;
  *entry = value;
  if (cached) __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory");
}

static void release(uint64_t address, uint64_t *entry, uint64_t value) {
  if (*entry & FRAME) *at(*entry) = free_frames, free_frames = *entry & FRAME;
  change(address, entry, value);
}

bool supply_page(uint64_t address) {
  address -= address % PAGE;
  uint64_t offset = address - ARENA_START;
  bool in_program = address >= PROGRAM_START && address < STACK_END;
  if (!in_program && offset >= ARENA_SIZE && address - MAPPINGS_START >= mapped_bytes) return false;
  uint64_t *entry = entry_for(address), frame;
  if (*entry || !(frame = take_frame())) return false;
  if (offset < ARENA_SIZE) {
    disk_read(at(frame), DISK_ARENA + offset, PAGE);
    if (offset >= arena_extent) arena_extent = offset + PAGE;
  }
  *entry = frame | USER | WRITABLE | PRESENT;
  return true;
}

/* Addresses are never used twice, so a stale pointer always faults. */
uint64_t map_anonymous(size_t size) {
  if (size > MEMORY_SIZE / 2) return 0;
  uint64_t start = MAPPINGS_START + mapped_bytes;
  mapped_bytes += (size + PAGE - 1) / PAGE * PAGE;
  return start;
}

void protect(uint64_t address, size_t size, bool accessible) {
  for (uint64_t page = address; page < address + size; page += PAGE) {
    uint64_t *entry = entry_for(page), rest = *entry & ~(uint64_t)(PRESENT | FORBIDDEN);
    change(page, entry, rest | (!accessible ? FORBIDDEN : rest ? PRESENT : 0));
  }
}

void unmap(uint64_t address, size_t size) {
  for (uint64_t page = address; page < address + size; page += PAGE)
    release(page, entry_for(page), FORBIDDEN);
}

void return_arena(void) {
  for (uint64_t offset = 0; offset < arena_extent; offset += PAGE) {
    uint64_t *entry = entry_for(ARENA_START + offset);
    if (*entry & DIRTY) disk_write(at(*entry), DISK_ARENA + offset, PAGE);
    release(ARENA_START + offset, entry, *entry & FORBIDDEN);
  }
  arena_extent = 0;
}
