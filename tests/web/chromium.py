"""Finds a Chromium that is already installed. Playwright's own download is not used."""

import shutil

NAMES = [
    *("chromium-headless-shell", "google-chrome", "chromium", "chromium-browser"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
]


def find_chromium():
    return next(filter(None, map(shutil.which, NAMES)), None)
