"""Compiles every source that needs no CUDA for aarch64-macos. Run it as `./dev check-macos`.

Zig's clang brings libc++ and the macOS system headers. The other libraries' headers are this machine's.
Nothing is linked.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from includes import ROOT

FOLDERS = ["src", "examples", "bench", "tests"]
# Only these are taken from /usr/include, so that a Linux header cannot stand in for a missing one.
LIBRARY_HEADERS = [
    "CLI", "boost", "curl", "fmt", "gmock", "gtest", "histedit.h", "nlohmann", "openssl", "pcre2.h",
    "rapidcheck", "rapidcheck.h", "utf8proc.h",
    *(header.name for header in Path("/usr/include").glob("cmark-gfm*.h")),
    "jconfig.h", "jerror.h", "jmorecfg.h", "jpeglib.h", "png.h", "pngconf.h", "pnglibconf.h", "webp",
    "gif_lib.h", "tiff.h", "tiffconf.h", "tiffio.h", "tiffvers.h",
]  # fmt: skip
FLAGS = [
    "--target=aarch64-macos.14.0", "-mcpu=apple_m1", "-std=c++20", "-O0", "-g0", "-fno-sanitize=undefined",
    "-Wall", "-Wextra", "-Wshadow", "-Wno-missing-field-initializers",
    "-Iinclude", "-Isrc", "-Itests", "-DINGOT_HAS_MLX", '-DINGOT_VERSION="0"',
    "-DBOOST_ASIO_HAS_STD_INVOKE_RESULT",  # Debian's Boost predates libc++'s removal of std::result_of.
    "-DFLT_MAX=__FLT_MAX__", "-DDBL_MAX=__DBL_MAX__",  # GoogleTest needs them, and Zig's float.h has neither.
]  # fmt: skip


def link_headers(folder: Path) -> None:
    system = Path("/usr/include")
    for name in LIBRARY_HEADERS:
        parts = [path for path in (system / name, *system.glob(f"*-linux-gnu/{name}")) if path.exists()]
        if not parts:
            sys.exit(f"there is no {name} in {system}")
        # Debian keeps some of a library's headers in a folder for the architecture.
        for part in parts:
            for path in part.iterdir() if part.is_dir() else [part]:
                link = folder / path.relative_to(part.parent)
                if not link.exists():
                    link.parent.mkdir(exist_ok=True)
                    link.symlink_to(path)


def compile_source(command: list[str], source: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-c", str(source.relative_to(ROOT)), "-o", f"{folder}/object.o"]
        result = subprocess.run(command + arguments, cwd=ROOT, capture_output=True, text=True)
    print(result.stderr, end="", flush=True)
    if result.returncode != 0:
        print(f"FAIL {source.relative_to(ROOT)}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev check-macos", description=__doc__)
    parser.add_argument("--mlx", type=Path, required=True, help="the folder that holds MLX's include folder")
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="default: the whole project")
    args = parser.parse_args()
    paths = [path.resolve() for path in args.paths] or [ROOT / folder for folder in FOLDERS]
    found = [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.suffix == ".cpp"]
    if not all(file.is_relative_to(ROOT) for file in found):
        parser.error("a path is outside the project")
    sources = [file for file in found if "cuda" not in str(file.relative_to(ROOT))]
    if not sources:
        parser.error("there is no source to compile")

    headers = ROOT / ".cache" / "macos-headers"  # At a fixed path, Zig's cache serves the next run.
    headers.mkdir(parents=True, exist_ok=True)
    link_headers(headers)
    command = [sys.executable, "-m", "ziglang", "c++", *FLAGS]
    command += ["-isystem", str(headers), "-isystem", str(args.mlx.resolve() / "include")]
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)) as pool:
        passed = list(pool.map(partial(compile_source, command), sources))
    print(f"{sum(passed)} of {len(sources)} sources compile for aarch64-macos")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
