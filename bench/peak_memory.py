"""The most memory that a command holds, as the system sees it."""

import os
import re
import subprocess
import sys
import tempfile
import time


def of_host(command: list[str]) -> int:
    if sys.platform == "darwin":  # The resident size leaves out Metal's buffers.
        done = subprocess.run(["/usr/bin/time", "-l", *command], capture_output=True, text=True, check=True)
        return int(re.findall(r"(\d+) +peak memory footprint", done.stderr)[-1])
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_maxrss * 1024


def of_nvidia_gpu(command: list[str]) -> int:
    """Sampled every 20 ms, over what the GPU held before."""
    watch = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "20"]
    with tempfile.TemporaryFile() as samples, subprocess.Popen(watch, stdout=samples) as watcher:
        try:
            time.sleep(0.5)
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        finally:
            watcher.terminate()
        watcher.wait()
        samples.seek(0)
        mebibytes = [int(word) for word in samples.read().split()]
    return (max(mebibytes) - mebibytes[0]) << 20
