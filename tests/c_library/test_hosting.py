"""The library as a guest in somebody's process: in a plugin, in a container, and on macOS."""

import os

import pytest
from toolbox import SOURCES, built_library, emulator, gcc, launcher, run

ARCHITECTURE = "x86_64"  # its test library has threads


@pytest.fixture
def compile_c(tmp_path, tmp_path_factory):
    def build(name, text, *flags):
        folder = built_library(tmp_path_factory, ARCHITECTURE)
        (tmp_path / f"{name}.c").write_text(text)
        sources = [f"-I{folder}/include", f"{name}.c", folder / "libqkern.a", "-pthread"]
        run(gcc(ARCHITECTURE), *sources, *flags, "-o", name, cwd=tmp_path)
        return tmp_path / name

    return build


PLUGIN = """
#include "qkern.h"
static unsigned char x[1 << 22], y[1 << 22];
int work(void) {
  qkern_tensor a = {x, 1, 1, 1, sizeof x, QKERN_UINT8, 1, 0}, b = a;
  b.data = y;
  return qkern_add(&(qkern_context){.threads = 4}, &a, &a, &b, NULL);
}
"""
PLUGIN_HOST = """
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
static int threads(void) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}
int main(int argc, char **argv) {
  int alone = threads(), status;
  for (int i = 0; i < 20; i++) {
    void *plugin = dlopen(argv[1], RTLD_NOW);
    if (((int (*)(void))dlsym(plugin, "work"))() || threads() != alone + 3) return 1;
    if (i % 2) usleep(20000); /* the helpers are asleep by then, and else still polling */
    if (dlclose(plugin) || dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD)) return 2;
    for (int tries = 0; threads() != alone; tries++) /* Linux lists one a little after its end */
      if (usleep(1000) || tries == 10000) return 3;
  }
  if (!fork()) _exit(0); /* which would run a handler that the plugin had left */
  return wait(&status) < 0 || status;
}
"""


def test_a_plugin_with_the_static_library_can_be_unloaded(compile_c):
    plugin = compile_c("plugin", PLUGIN, "-shared", "-fPIC")
    run(*launcher(ARCHITECTURE), compile_c("host", PLUGIN_HOST), plugin)


# A machine with 64 CPUs, whose /proc and /sys are under the working folder.
IN_CONTAINER = """
#include <stdio.h>
#include <string.h>
#include "qkern.h"
FILE *__real_fopen(const char *, const char *);
FILE *__wrap_fopen(const char *path, const char *mode) { return __real_fopen(path + 1, mode); }
int __wrap_sched_getaffinity(int pid, size_t size, void *set) {
  return !memset(memset(set, 0, size), 0xFF, 8);
}
int main(void) { printf("%zu", qkern_num_threads()); }
"""
V1 = {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b c\n", {"a/cpu.max": "400000 100000\n", "a/b c/cpu.max": "max 100000\n"}, 4),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000\n", "a/b/cpu.max": "50000 10000\n"}, 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/0123\n0::/\n", V1, 3),
        ("1:cpu:/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        ("2:memory:/a\n0::/\n", {"a/cpu.max": "100000 100000\n"}, 64),
        ("", {}, 64),
    ],
)
def test_the_default_thread_count_is_the_containers_quota(
    groups, files, threads, compile_c, tmp_path
):
    program = compile_c("count", IN_CONTAINER, "-Wl,--wrap=fopen,--wrap=sched_getaffinity")
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert run(*launcher(ARCHITECTURE), program, cwd=tmp_path) == str(threads)


# A CPU with every feature, under a system that does not save AVX-512's registers yet.
ON_A_MAC = r"""
__asm__(".macro cpuid\n mov $-1, %eax\n mov %eax, %ebx\n mov %eax, %ecx\n.endm\n"
        ".macro xgetbv\n mov $7, %eax\n.endm");
#include "core/cpu.c"
#include <stdlib.h>
int sysctlbyname(const char *name, void *value, size_t *size, void *unused, size_t zero) {
  if (!strcmp(name, "kern.osrelease")) return !strcpy(value, getenv("RELEASE"));
  if (strcmp(name, "hw.optional.avx512f")) return -1;
  *(int *)value = atoi(getenv("AVX512"));
  return 0;
}
int main(void) { printf("%d", !!(qk_cpu_features() & QK_CPU_AVX512VNNI)); }
"""


def test_avx512_is_found_on_a_mac_before_its_first_use(tmp_path):
    (tmp_path / "mac.c").write_text(ON_A_MAC)
    flags = ["-D__APPLE__", "-fno-toplevel-reorder", *SOURCES.include_flags()]
    run(gcc("x86_64"), *flags, "mac.c", "-o", "mac", cwd=tmp_path)

    def found(release, has_avx512=1):
        settings = {"RELEASE": release, "AVX512": str(has_avx512)}
        return run(*emulator("x86_64"), tmp_path / "mac", env=os.environ | settings) == "1"

    assert found("21.3.0") and found("22.1.0") and not found("23.0.0", has_avx512=0)
    assert not found("21.2.0") and not found("20.6.0")  # these can damage the mask registers
