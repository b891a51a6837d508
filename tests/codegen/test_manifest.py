"""The manifest says what the compiler sees."""

import json
import shutil
import zipfile

import pytest
from released import DATA
from toolbox import SOURCES, TRIPLES, gcc, launcher, qkern_command, run

from qkern._build import manifest
from qkern._build.toolchain import Sources


def read(folder):
    return json.loads((folder / "manifest.json").read_text())


LIBRARY = read(SOURCES.generated)


def compiles(architecture, sources, lines):
    flags = ["-fsyntax-only", "-Werror", *sources.include_flags()]
    run(gcc(architecture), *flags, "-xc", "-", input="\n".join(lines))


@pytest.mark.parametrize(("architecture", "bits"), [("x86_64", 64), ("aarch32", 32)])
def test_structs_have_these_fields_and_no_others(architecture, bits):
    lines = ['#include "kernels.h"']
    for name, fields in LIBRARY["structs"].items():
        values = []
        for field in fields:
            member, count = f"((struct {name} *)0)->{field['name']}", field["count"]
            ctype = field["type"] + (f"[{count}]" if count > 1 else "")
            claim = f"offsetof(struct {name}, {field['name']}) == {field[f'offset{bits}']}"
            claim += f" && __builtin_types_compatible_p(__typeof__({member}), {ctype})"
            lines.append(f'_Static_assert({claim}, "{name}.{field["name"]}");')
            value = "(void *)1" if "*" in ctype else "1"
            values.append(f"{{{value}}}" if count > 1 else value)
        lines.append(f"struct {name} every_field_of_{name} = {{{', '.join(values)}}};")
    compiles(architecture, SOURCES, ['#pragma GCC diagnostic error "-Wextra"', *lines])


PRINT_TABLES = r"""
#include <stdio.h>
#include "targets.c"
static void print(qk_role role, const char *name) {
  for (const qk_kernel *k = role; k->run; k++) {
    const qkern_target *t = k->target;
    printf("%s %s %s %s ", t->name, t->base ? t->base->name : "None", k->name,
           k->role == role ? name : "another");
    k->run(NULL);
  }
}
#define PRINT(role) print(role, #role);
int main(void) { QK_EACH_ROLE(PRINT) }
"""


@pytest.mark.parametrize("architecture", TRIPLES)
def test_bases_kernels_and_roles_are_those_of_the_dispatch_tables(architecture, tmp_path):
    """Each kernel is replaced by a function that prints its own symbol."""
    targets = [t for t in LIBRARY["targets"] if t["architecture"] in (architecture, None)]
    rows = [(t, k) for t in targets for k in read(SOURCES.generated / t["name"])["kernels"]]
    stubs = [f"void {k['symbol']}(const void *args) {{ puts(__func__); }}" for _, k in rows]
    flags = ["-DQKERN_CHECKED", *SOURCES.include_flags(), "-o", tmp_path / "tables"]
    flags += ["-static", "-Wl,--unresolved-symbols=ignore-all"]  # the algorithms are never called
    run(gcc(architecture), *flags, "-xc", "-", input=PRINT_TABLES + "\n".join(stubs))
    expected = [
        f"{t['name']} {t['base']} {k['name']} QK_{k['role'].upper()} {k['symbol']}" for t, k in rows
    ]
    printed = run(*launcher(architecture), tmp_path / "tables").splitlines()
    assert sorted(printed) == sorted(expected)
    assert all(LIBRARY["roles"][kernel["role"]] == kernel["struct"] for _, kernel in rows)


def test_each_kernel_is_declared_with_its_struct(tmp_path):
    qkern_command("generate", "-t", "x86_64-sse2", "-k", "*", "-k", "*tflite*", "-o", tmp_path)
    lines = [f'#include "{tmp_path}/qkern_kernels.h"']
    for kernel in read(SOURCES.generated / "x86_64-sse2")["kernels"]:
        lines.append(f"void {kernel['symbol']}(const struct {kernel['struct']} *);")
    compiles("x86_64", SOURCES, lines)


def test_a_targets_folder_lists_its_files_and_options(tmp_path):
    words = ["-t", "x86_64-sse2", "--tile", "2x4", "--unroll", "1", "-o", tmp_path]
    qkern_command("generate", *words)
    found = read(tmp_path / "x86_64-sse2")
    assert found["options"] == {"tiles": [{"mr": 2, "nr": 4}], "unroll": 1, "format": "asm"}
    files = {file.name for file in (tmp_path / "x86_64-sse2").glob("*.S")}
    assert {kernel["file"] for kernel in found["kernels"]} == files
    first = found["kernels"][0]
    assert (first["tile"], first["layout"][:6]) == ({"mr": 2, "nr": 4}, "gemm_4")
    assert read(tmp_path) == LIBRARY
    assert read(tmp_path / "portable") == read(SOURCES.generated / "portable")


@pytest.mark.parametrize("where", [".", "x86_64-sse2"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "cannot read"),
        ("[]", "cannot read"),
        ('{"version": 1}', "it has no key"),
        ('{"version": 2}', "another version of qkern"),
    ],
)
def test_a_damaged_manifest_is_named(where, text, message, tmp_path):
    skip = shutil.ignore_patterns("aarch*", "x86_64-avx*")
    folder = shutil.copytree(SOURCES.generated, tmp_path / "library", ignore=skip)
    (file := folder / where / "manifest.json").write_text(text)
    report = qkern_command("verify", "--from", folder, "-t", "x86_64-sse2", fails=True)
    assert str(file) in report and message in report


def test_what_stands_in_for_the_first_releases_manifest(tmp_path):
    with zipfile.ZipFile(DATA / "whole-library.zip") as archive:
        archive.extractall(tmp_path)
    structs = manifest.read_argument_structs(tmp_path)
    lines = ['#include "kernels.h"', f'_Static_assert(QK_ROLE_COUNT == {len(structs)}, "roles");']
    for role, struct in structs.items():
        lines.append(f'_Static_assert(sizeof(struct {struct}) + QK_{role.upper()}, "both exist");')
    compiles("x86_64", Sources.in_folder(tmp_path), lines)
    kernels = manifest.read_kernels(tmp_path, "x86_64-*")
    assert {k.name for k in kernels} == {file.stem for file in tmp_path.glob("x86_64-*/*.S")}
    for kernel in kernels:
        text = (tmp_path / f"x86_64-sse2/{kernel.name}.S").read_text()
        assert f"{kernel.symbol}(const struct {structs[kernel.role]} *" in text
