/* Memory between two pages that cannot be touched, on the systems that have such pages. */
#ifndef QK_GUARDED_H
#define QK_GUARDED_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__unix__) || defined(__APPLE__)
#include <sys/mman.h>
#include <unistd.h>

enum { QK_HAS_GUARDS = true };
static inline size_t qk_page(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static inline void qk_forbid(char *page) { mprotect(page, qk_page(), PROT_NONE); }
static inline void qk_unmap(char *start, size_t size) { munmap(start, size); }
static inline char *qk_map(size_t size) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

#elif defined(_WIN32)
#include <windows.h>

enum { QK_HAS_GUARDS = true };
static inline size_t qk_page(void) { return 4096; }
static inline void qk_forbid(char *page) { VirtualFree(page, qk_page(), MEM_DECOMMIT); }
static inline void qk_unmap(char *start, size_t size) {
  (void)size, VirtualFree(start, 0, MEM_RELEASE);
}
static inline char *qk_map(size_t size) {
  return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

#else /* a page is then only a unit of alignment */

enum { QK_HAS_GUARDS = false };
static inline size_t qk_page(void) { return 64; }
static inline void qk_forbid(char *page) { (void)page; }
static inline void qk_unmap(char *start, size_t size) { (void)size, free(start - start[-1]); }
static inline char *qk_map(size_t size) {
  char *block = malloc(size + qk_page());
  if (!block) return NULL;
  size_t skip = qk_page() - (uintptr_t)block % qk_page();
  block[skip - 1] = (char)skip;
  return block + skip;
}

#endif

/* `size` bytes of rubbish, `gap` bytes from one of the guards. The gap is less than a page.
 * A mapping is: a page that holds its size, a guard, the data, a guard. */
static inline void *qk_guarded(size_t size, size_t gap, bool at_front) {
  size_t page = qk_page(), used = (size ? size : 1) + gap;
  size_t data = (used + page - 1) / page * page, total = data + 3 * page;
  char *start = qk_map(total);
  if (!start) return NULL;
  memcpy(start, &total, sizeof total);
  qk_forbid(start + page);
  qk_forbid(start + total - page);
  char *memory = start + 2 * page + (at_front || !size ? gap : data - used);
  return memset(memory, at_front ? 0x5A : 0xA5, size);
}

static inline void qk_release_guarded(void *memory) {
  if (!memory) return;
  size_t total;
  char *start = (char *)memory - (uintptr_t)memory % qk_page() - 2 * qk_page();
  memcpy(&total, start, sizeof total);
  qk_unmap(start, total);
}

#endif
