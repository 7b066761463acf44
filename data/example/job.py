"""A small real job for the demo: compress some text in threads, and save it.

Usage: job.py MEGABYTES LEVEL THREADS
"""

import random
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor

PIECES_IN_MEGABYTE = 10


def main(megabytes: int, level: int, threads: int) -> None:
    piece = bytes(random.Random(0).choices(b"etaoin shrdlu", k=10**6 // PIECES_IN_MEGABYTE))
    pieces = [piece] * (megabytes * PIECES_IN_MEGABYTE)
    with ThreadPoolExecutor(threads) as pool, tempfile.TemporaryFile() as file:
        file.writelines(pool.map(lambda text: zlib.compress(text, level), pieces))
        print(f"{megabytes} MB became {file.tell() / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
