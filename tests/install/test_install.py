"""Installs the build that $INGOT belongs to, and builds other projects against it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from ingot_command import INGOT, MODEL, ROOT, output

BUILD = INGOT.parents[1]
QUESTION = "Name a metal."


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def answer():
    return output("run", MODEL, QUESTION, "--max-tokens", 200)


def test_the_command_and_its_completions_are_installed(prefix, answer):
    assert run(prefix / "bin/ingot", "run", MODEL, QUESTION, "--max-tokens", 200, input="") == answer
    assert "Christopher Jeffrey" in (prefix / "share/doc/ingot/LICENSE.marked").read_text("utf-8")
    files = {
        "bash": "bash-completion/completions/ingot",
        "zsh": "zsh/site-functions/_ingot",
        "fish": "fish/vendor_completions.d/ingot.fish",
    }
    for shell, file in files.items():
        assert (prefix / "share" / file).read_text() == output("completion", shell)


@pytest.mark.skipif(sys.platform != "linux", reason="it asks the ELF loader")
def test_an_installation_loads_nothing_from_the_checkout(prefix):
    [library] = prefix.glob("**/libingot.so")
    for file in [prefix / "bin/ingot", library]:
        loaded = run("ldd", file)
        assert str(ROOT) not in loaded and "not found" not in loaded
    if "mlx" in output("--version"):
        assert run(
            prefix / "bin/ingot", "run", MODEL, QUESTION, "--device", "mlx", "--max-tokens", 5, input=""
        )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(prefix, tmp_path):
    unit = (prefix / "lib/systemd/system/ingot@.service").read_text()
    # systemd looks for the command only under /usr and /usr/local.
    (tmp_path / "ingot@.service").write_text(
        unit.replace("ExecStart=ingot ", f'ExecStart="{prefix}/bin/ingot" ')
    )
    result = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", tmp_path / "ingot@8001.service"],
        capture_output=True,
        text=True,
    )
    # An unknown setting is only a warning.
    assert result.returncode == 0 and "ingot@" not in result.stderr, result.stderr


def test_a_cpp_program_finds_the_package_and_catches_its_errors(prefix, answer, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(app CXX)
        find_package(ingot 0.1 REQUIRED)
        add_executable(app "{ROOT}/examples/reply.cpp")
        target_link_libraries(app PRIVATE ingot::ingot)""")
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/app", MODEL, QUESTION) == answer
    failure = subprocess.run([tmp_path / "build/app", "nowhere", QUESTION], capture_output=True)
    assert failure.returncode == 1 and b"nowhere" in failure.stderr


def test_a_c_program_builds_with_pkg_config(prefix, answer, tmp_path):
    [file] = prefix.glob("**/pkgconfig/ingot.pc")
    environment = {**os.environ, "PKG_CONFIG_PATH": str(file.parent)}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "ingot", env=environment))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
    run(
        "cc",
        *strict,
        ROOT / "examples/chat.c",
        *flags,
        f"-Wl,-rpath,{file.parents[1]}",
        "-o",
        tmp_path / "chat",
    )
    assert run(tmp_path / "chat", MODEL, QUESTION) == answer


def declared_functions():
    """Those that the public headers declare and do not define, as "function" or "Class::method"."""
    names = set(
        re.findall(r"^[a-z][\w* ]+ (ingot_\w+)\(", (ROOT / "include/ingot/ingot.h").read_text(), re.M)
    )
    for header in (ROOT / "include/ingot").glob("*.hpp"):
        text = re.sub(r"//.*", "", header.read_text())
        name = r"(operator=|~?\w+)\([^;]*?\)(?: const| noexcept)*;"
        names |= set(re.findall(rf"^\w[^(\n]* {name}", text, re.M))
        for owner, body in re.findall(r"^(?:class|struct) (\w+) [^;]*?\{(.*?)^\};", text, re.M | re.S):
            body = re.sub(r"\{ .* \}|\) : .*", ";", body)  # Inline definitions.
            body = re.sub(r".* ;", "", body)
            names |= {
                f"{owner}::{method}" for method in re.findall(rf"^  (?:\w[^(=\n]* )?{name}", body, re.M)
            }
    return names


@pytest.mark.skipif(sys.platform != "linux", reason="it reads ELF symbols")
def test_the_library_exports_the_public_api_and_nothing_else(prefix):
    [library] = prefix.glob("**/libingot.so")
    listing = run("nm", "--dynamic", "--defined-only", "--demangle", library)
    symbols = [line.split(" ", 2)[2] for line in listing.splitlines() if line.split()[1] != "A"]
    exported = {re.split(r"[(\[@]", symbol)[0].removeprefix("ingot::") for symbol in symbols}
    error = {f"{kind} for ingot::Error" for kind in ["typeinfo", "typeinfo name", "vtable"]}
    assert exported == declared_functions() | error


def test_fetch_content_leaves_the_parent_as_it_was(tmp_path):
    """Configures the manual's example, with this checkout in place of the download."""
    [example] = re.findall(r"```cmake\n(.*?)```", (ROOT / "docs/install.md").read_text("utf-8"), re.S)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(parent CXX)
        enable_testing()
        add_executable(app "{ROOT}/examples/reply.cpp")
        add_executable(bystander "{ROOT}/examples/stream.cpp")
        add_custom_target(ingot)
        {example}""")
    settings = [
        f"-DFETCHCONTENT_SOURCE_DIR_INGOT={ROOT}",
        "-DINGOT_URL=unused",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    ]
    unneeded = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ["Boost", "CLI11", "GTest"]]
    run("cmake", "-G", "Ninja", "-B", "build", "-DINGOT_CUDA=OFF", *settings, *unneeded, cwd=tmp_path)
    build = tmp_path / "build"
    commands = {
        entry["file"]: entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    }
    assert not re.search(
        r" -[DfIOW]|-std", commands.pop(f"{ROOT}/examples/stream.cpp").replace(str(ROOT), "")
    )
    assert not re.search(r" -[DfOW]|/src", commands.pop(f"{ROOT}/examples/reply.cpp").replace(str(ROOT), ""))
    assert commands and all(" -O2 " in command for command in commands.values())
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert "Total Tests: 0" in run("ctest", "--show-only", cwd=build)
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists() and not (build / "CPackConfig.cmake").exists()


@pytest.mark.skipif(not shutil.which("readelf"), reason="it reads ELF files")
def test_nothing_needs_the_cuda_libraries_to_start(prefix):
    for file in [prefix / "bin/ingot", *prefix.glob("**/libingot.so")]:
        section = run("readelf", "--dynamic", file).replace(str(ROOT), "")
        assert "libstdc++" in section and not re.search(r"libcu(?!rl)|libnv|/cuda", section)
