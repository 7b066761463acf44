"""Reading an event log against `json.loads` on every line, and the memory for one of 1 GB."""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from common import fastest, figure, peak_bytes, shared, show, timed

import forerun
from forerun.data.spark.archives import EventStreams


def parse_every_line(path):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)


def main(folder):
    packed = shared("spark") / "nds_q72_dataproc_2_2.zstd"
    text = "".join(stream.text.read() for stream in EventStreams(packed)).encode()
    plain, large = folder / "plain", folder / "large"
    plain.write_bytes(text)
    ours, theirs = fastest([lambda: forerun.inspect(plain), lambda: parse_every_line(plain)], 5)

    tasks = b"".join(line for line in text.splitlines(True) if b"SparkListenerTask" in line[:40])
    with large.open("wb") as file:
        file.write(text)
        while file.tell() < 1e9:
            file.write(tasks)
    command = [sys.executable, "-m", "forerun", "inspect", large]
    seconds, _ = timed(subprocess.run, command, check=True, capture_output=True)
    memory = peak_bytes(resource.RUSAGE_CHILDREN) / 1e6
    show(
        f"A log of {len(text) / 1e6:.0f} MB",
        [
            figure("faster than json.loads", theirs / ours, "{:.1f}×", at_least=3),
            figure("inspect, on 1 GB", seconds, "{:.1f} s"),
            figure("its memory", memory, "{:.0f} MB", at_most=500),
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
