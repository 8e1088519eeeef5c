"""The installation, and the progress display on a terminal."""

import fcntl
import os
import pty
import subprocess
from pathlib import Path

import pytest
from support import SOURCE_DIRECTORY, VIDX_EXECUTABLE, run_shell_script, run_vidx

# Without -pedantic-errors, GCC accepts C23 attributes and empty initializers in C11 mode.
STRICT_C11 = ["cc", "-std=c11", "-pedantic-errors", "-xc"]


def test_an_installation_is_relocatable(base_vectors, install_prefix):
    command = install_prefix / "bin/vidx"
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}

    def run_installed(*arguments):
        return subprocess.check_output([command, *arguments], text=True, env=environment)

    run_installed("add", "v", "base.npy")
    assert len(run_installed("query", "v", "--all", "-k", "2").splitlines()) == 101
    assert str(install_prefix) in run_installed("plugin", "show", "flat")


@pytest.mark.parametrize("compiler", [STRICT_C11, ["c++", "-xc++"]])
def test_each_public_header_compiles_alone(compiler):
    headers = [
        SOURCE_DIRECTORY / "core/include/vidx.h",
        *SOURCE_DIRECTORY.glob("sdk/include/vidx/*.h"),
    ]
    subprocess.run(
        [
            *compiler,
            "-fsyntax-only",
            "-Wall",
            "-Werror",
            "-I",
            SOURCE_DIRECTORY / "sdk/include",
            *headers,
        ],
        check=True,
    )


def test_the_plugin_scaffold_is_c11():
    run_vidx("plugin new sample")
    subprocess.run(
        [*STRICT_C11, "-fsyntax-only", "-I", SOURCE_DIRECTORY / "sdk/include", "sample/sample.c"],
        check=True,
    )


def test_a_terminal_shows_progress(indexed_vectors):
    other_writer = os.open("v", os.O_RDONLY)
    fcntl.flock(other_writer, fcntl.LOCK_EX)
    terminal, device = pty.openpty()
    with subprocess.Popen([VIDX_EXECUTABLE, "add", "v", "q.npy"], stderr=device) as add:
        os.close(device)
        output = os.read(terminal, 100)
        os.close(other_writer)
    os.close(terminal)
    assert output.startswith(b"\rwaiting for the lock")
    assert add.returncode == 0


def test_the_manual_page_completion_and_pkg_config(install_prefix):
    assert "\\-\\-fail\\-below" in next(install_prefix.rglob("vidx.1")).read_text()
    completion = next(install_prefix.rglob("completions/vidx"))
    for arguments, expected in [
        ("com", "compact compare"),
        ("query v --sc", "--scope"),
        ("add v -b hn", "hn-exact"),
    ]:
        script = (
            f". {completion}; COMP_WORDS=(vidx {arguments}); COMP_CWORD={len(arguments.split())};"
        )
        script += '_vidx vidx; echo "${COMPREPLY[@]}"'
        assert run_shell_script(script, install_prefix).strip() == expected
    Path("use.c").write_text("#include <vidx.h>\nint main(void) { return !*vidx_version(); }\n")
    run_shell_script(
        "cc use.c $(pkg-config --cflags --libs vidx) -Wl,--allow-shlib-undefined", install_prefix
    )
