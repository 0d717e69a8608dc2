import signal
import sys

import pytest

# A shell's background job starts with Ctrl-C ignored, and so would every program that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def hidden_ggml(tmp_path):
    """A folder for LD_LIBRARY_PATH, whose empty files stop the search for an installed library."""
    if sys.platform != "linux":
        pytest.skip("only Linux's loader stops at a file that it cannot load")
    folder = tmp_path / "lib"
    folder.mkdir()
    for suffix in ["", ".0", ".1"]:
        (folder / f"libggml-base.so{suffix}").touch()
    return folder
