#!/usr/bin/env python3
"""Streams replies of 20,000 tokens to the chat page in headless Chromium, and prints the time between frames.

The tokens come from a script in the page, so no model competes for the cores. Needs `pip install playwright`.
"""

import argparse
import statistics
import sys
from pathlib import Path

from commands import serve
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "web"))
from chromium import find_chromium  # noqa: E402
from long_replies import SHAPES, play, tokens_of  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default=str(ROOT / "build" / "bin" / "ingot"))
    parser.add_argument(
        "--per-frame", type=int, default=12, help="tokens in each frame, at 60 frames a second"
    )
    args = parser.parse_args()
    program = find_chromium() or sys.exit("there is no Chromium or Chrome")
    command = [args.ingot, "serve", str(ROOT / "tests/fixtures/llama"), "--device", "cpu", "--port", "0"]

    with serve(command) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        print(f"Chromium {browser.version}\n")
        print("| Reply | Characters | Frames a second | 99th percentile | Longest frame |")
        print("|---|---|---|---|---|")
        for shape in SHAPES:
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{port}/")
            expect(page.locator("#model")).to_be_enabled()
            tokens = tokens_of(shape)
            frames = play(page, tokens, args.per_frame)["frames"]
            rate, slow = 1000 / statistics.mean(frames), statistics.quantiles(frames, n=100)[-1]
            size = sum(map(len, tokens))
            print(f"| {shape} | {size:,} | {rate:.1f} | {slow:.0f} ms | {max(frames):.0f} ms |", flush=True)
            page.close()


if __name__ == "__main__":
    main()
