import ctypes
import random
import subprocess

import pytest

from kernelrig.errors import ArgumentError
from kernelrig.ship.c_source import Blob, render_c

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]

LIST_BLOBS = r"""
#include <stdio.h>
#include "first.h"
#include "second.h"

static void list(void)
{
    size_t index, nbytes;
    const void *blob;
    for (index = 0; (blob = kernelrig_embedded_get("kind", "key", index, &nbytes)); index++)
        printf("%.*s ", (int)nbytes, (const char *)blob);
    printf("| ");
}
"""


class Project:
    """A folder with two generated sources, and a compiler to run in it."""

    def __init__(self, folder):
        self.folder = folder
        self.generate("first", [Blob("kind", "key", b"a"), Blob("kind", "key", b"b")])
        others = [Blob("other", "key", b"x"), Blob("kind", "", b"y")]
        self.generate("second", [*others, Blob("kind", "key", b"c")])

    def generate(self, stem, blobs):
        for suffix, text in zip((".c", ".h"), render_c(stem, blobs), strict=True):
            (self.folder / (stem + suffix)).write_text(text, encoding="ascii")

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def cc(self, *arguments):
        self.run("gcc", "-std=c99", "-Wmissing-prototypes", *STRICT, *arguments)

    def shared(self, stem, *options):
        self.cc("-shared", "-fPIC", *options, f"{stem}.c", "-o", f"lib{stem}.so")
        return self.folder / f"lib{stem}.so"

    def output(self, main, *arguments):
        (self.folder / "main.c").write_text(LIST_BLOBS + main)
        self.cc("main.c", *arguments, "-o", "main")
        return self.run("./main")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def fetch(library, kind, key, index=0):
    get = library.kernelrig_embedded_get
    get.restype = ctypes.c_void_p
    nbytes = ctypes.c_size_t(99)
    address = get(kind.encode(), key.encode(), ctypes.c_size_t(index), ctypes.byref(nbytes))
    if address is None:
        assert nbytes.value == 0
        return None
    assert address % 256 == 0
    assert ctypes.string_at(address + nbytes.value, 1) == b"\0"
    return ctypes.string_at(address, nbytes.value)


@pytest.mark.parametrize(
    "options", [[], ["-O2", "-flto", "-fdata-sections", "-Wl,--gc-sections"]], ids=["plain", "lto"]
)
def test_two_sources_share_one_registry(project, options):
    listed = project.output("int main(void) { list(); }", "first.c", "second.c", *options)
    assert sorted(listed.split()) == ["a", "b", "c", "|"]
    assert "a b" in listed


def test_a_static_archive_gives_what_is_anchored(project):
    project.cc("-c", "first.c", "second.c")
    project.run("ar", "rcs", "libblobs.a", "first.o", "second.o")
    one = "int main(void) { kernelrig_anchor_first(); list(); }"
    both = "int main(void) { kernelrig_anchor_first(); kernelrig_anchor_second(); list(); }"
    assert project.output(one, "libblobs.a") == "a b |"
    assert project.output(both, "libblobs.a") == "a b c |"
    assert project.output(one, "libblobs.a", "-u", "kernelrig_anchor_second") == "a b c |"


def test_a_shared_library_joins_the_program(project):
    library = project.shared("second", "-fvisibility=hidden")
    main = "int main(void) { kernelrig_anchor_second(); list(); }"
    assert project.output(main, "first.c", "-Wl,--as-needed", library) == "c a b |"


def test_blobs_come_and_go_with_dlopen_while_threads_read(project):
    project.shared("second")
    main = r"""
    #include <dlfcn.h>
    #include <pthread.h>
    #include <stdlib.h>

    static int done;

    static void *reader(void *unused)
    {
        while (!__atomic_load_n(&done, __ATOMIC_RELAXED))
            if (!kernelrig_embedded_get("kind", "key", 1, NULL)
                || kernelrig_embedded_get("kind", "key", 3, NULL))
                abort();
        return unused;
    }

    int main(void)
    {
        pthread_t thread;
        int round;
        pthread_create(&thread, NULL, reader, NULL);
        for (round = 0; round < 200; round++) {
            void *library = dlopen("./libsecond.so", RTLD_NOW | RTLD_LOCAL);
            if (round == 199)
                list();
            dlclose(library);
        }
        __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
        pthread_join(thread, NULL);
        list();
    }
    """
    assert project.output(main, "first.c", "-rdynamic", "-pthread", "-ldl") == "a b c | a b |"


def test_the_library_that_holds_the_registry_may_be_closed_first(project):
    project.shared("first")
    project.shared("second")
    main = r"""
    #include <dlfcn.h>
    #include <stdio.h>

    int main(void)
    {
        const void *(*get)(const char *, const char *, size_t, size_t *);
        void *first = dlopen("./libfirst.so", RTLD_NOW | RTLD_GLOBAL);
        void *second = dlopen("./libsecond.so", RTLD_NOW);
        dlclose(first);
        *(void **)&get = dlsym(second, "kernelrig_embedded_get");
        puts((const char *)get("other", "key", 0, NULL));
        return dlclose(second);
    }
    """
    (project.folder / "main.c").write_text(main)
    project.cc("main.c", "-ldl", "-o", "main")
    assert project.run("./main") == "x"


def test_cpp_sees_the_blobs_from_its_static_constructors(project):
    main = "struct Early { Early() { list(); } ~Early() { list(); } } early;\nint main() {}"
    (project.folder / "main.cpp").write_text(LIST_BLOBS + main)
    project.cc("-c", "first.c")
    project.run("g++", *STRICT, "main.cpp", "first.o", "-x", "c++", "second.c", "-o", "main")
    assert project.run("./main") == "a b c | a b c |"


def test_keys_and_data_arrive_byte_for_byte(project):
    keys = [
        "",
        'say "hi"',
        "back\\",
        "??/??=",
        "*/ #error /*",
        "größe 尺寸",
        "a\nb",
        "\x011",
        "$rows",
    ]
    blobs = [Blob(key, key, repr(key).encode()) for key in keys]
    blobs += [
        Blob("bytes", "empty", b""),
        Blob("bytes", "all", bytes(range(256)) + b"\x007??/"),
        Blob("bytes", "large", random.Random(0).randbytes(1 << 20)),
    ]
    project.generate("blobs", blobs)
    library = ctypes.CDLL(project.shared("blobs"))
    for blob in blobs:
        assert fetch(library, blob.kind, blob.key) == blob.data
        assert fetch(library, blob.kind, blob.key, 1) is None
    assert fetch(library, "bytes", "absent") is None


def test_any_stem_gives_its_own_symbols(project):
    stems = ["a_b", "a-b", "a.b", "3d", "int", 'q"*é']
    for stem in stems:
        project.generate(stem, [Blob("kind", "key", b"s")])
    project.generate("nothing", [])
    sources = [f"{stem}.c" for stem in [*stems, "nothing"]]
    assert project.output("int main(void) { list(); }", *sources) == "s s s s s s |"


def test_output_is_reproducible_and_holds_equal_data_once():
    blobs = [Blob("kind", key, b"the payload") for key in "ab"]
    source, header = render_c("ops", blobs)
    assert (source, header) == render_c("ops", list(blobs))
    assert source.count("the payload") == 1


@pytest.mark.parametrize("key", ["a\0b", "\udc80"])
def test_a_key_that_c_cannot_hold_is_refused(key):
    with pytest.raises(ArgumentError, match="without NUL"):
        render_c("ops", [Blob("kind", key, b"")])
