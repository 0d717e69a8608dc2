"""Compiles and runs the code in the manual and in examples/, on a tiny model.

A page's blocks run in order, and each sees the variables of those before. Indented blocks are left out: they
show ingot's own source.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
from assistant import ADAPTER, PHOTO, make_assistant
from ingot_command import INGOT, ROOT, TIMEOUT

BUILD = INGOT.parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDER = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A path that exists wins over a hub id.
ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "bert_reranker",
}

CPP_START = """
#include <ingot/ingot.hpp>
#include <iostream>
int main(int, char** argv) {
  const std::filesystem::path folder = argv[1];
  const ingot::Model model = ingot::Engine().load(folder, {.max_running = 1});
"""
C_START = """
#include <ingot/ingot.h>
#include <stdio.h>
#include <stdlib.h>
static void check(ingot_error* error) { if (error) { puts(ingot_error_message(error)); exit(1); } }
int main(int argc, char** argv) {
  const char* folder = argv[argc - 1];
"""
COMPILERS = {"cpp": (["c++", "-std=c++20"], CPP_START), "c": (["cc", "-std=c99"], C_START)}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, timeout=TIMEOUT, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    make_assistant(tmp_path / FOLDER)
    for name, model in ENCODERS.items():
        shutil.copytree(ROOT / "tests/encoders/models" / model, tmp_path / name)
    shutil.copytree(ADAPTER, tmp_path / "adapters/sql")
    shutil.copy(PHOTO, tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "language"),
    [
        (str(page.relative_to(ROOT)), language)
        for page in PAGES
        for language in COMPILERS
        if blocks(page, language)
    ],
)
def test_compiled_blocks(name, language, home):
    compiler, start = COMPILERS[language]
    code = blocks(ROOT / name, language)
    source = home / f"page.{language}"
    source.write_text(start + "".join("{\n" + block for block in code) + "}" * len(code) + "}\n", "utf-8")
    mlx_flags = re.findall(r"-Wl,\S+", (BUILD / "ingot.pc").read_text())
    run(*compiler, f"-I{ROOT}/include", source, f"-L{BUILD}", "-lingot", f"-Wl,-rpath,{BUILD}", *mlx_flags)
    run("./a.out", FOLDER)


@pytest.mark.parametrize(
    "name",
    [str(page.relative_to(ROOT)) for page in PAGES if "import ingot" in "".join(blocks(page, "python"))],
)
def test_python_blocks_run_and_are_well_typed(name, home):
    (home / "page.py").write_text("".join(blocks(ROOT / name, "python")), "utf-8")
    assert run(sys.executable, "page.py", env={**os.environ, "PYTHONPATH": str(BUILD / "python")})
    run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "page.py",
        env={**os.environ, "MYPYPATH": str(ROOT / "python")},
    )


@pytest.mark.parametrize("name", sorted(source.stem for source in (ROOT / "examples").glob("*.cpp")))
def test_example_programs(name):
    arguments = ["photo.jpg" if name == "image" else "Name a metal."]
    assert run(BUILD / f"bin/example_{name}", FOLDER, *arguments).strip()


@pytest.mark.parametrize("name", [str(page.relative_to(ROOT)) for page in PAGES])
def test_links_lead_somewhere(name):
    page = ROOT / name
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
