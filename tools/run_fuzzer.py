"""Fuzz one reader for some seconds of processor time, under a memory cap. POSIX only.

python tools/run_fuzzer.py READER [--seconds 600] [--first 0]
python tools/run_fuzzer.py READER --first SEED --keep FOLDER    # write one input, and read it
"""

import argparse
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from fuzz.campaign import Campaign
from fuzz.readers import READERS

MEMORY_BYTES = 12 << 30
SLOWEST_SECONDS = 20


class TooSlow(BaseException):
    pass


def interrupt(*_: object) -> None:
    raise TooSlow


def fuzz(campaign: Campaign, seconds: float, first: int) -> Counter[str]:
    """Print the first seed for each place at which something other than ModelError arises."""
    outcomes, places, end = Counter[str](), set(), time.process_time() + seconds
    signal.signal(signal.SIGPROF, interrupt)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for seed in count(first):
        if time.process_time() > end:
            break
        signal.setitimer(signal.ITIMER_PROF, SLOWEST_SECONDS)
        try:
            outcomes["models" if campaign.accepts(seed) else "refusals"] += 1
        except KeyboardInterrupt:
            break
        except (Exception, TooSlow) as fault:
            outcomes["findings"] += 1
            frames = traceback.extract_tb(fault.__traceback__)
            frame = [x for x in frames if "ir_convert" in x.filename or x is frames[0]][-1]
            place = f"{type(fault).__name__} at {frame.filename}:{frame.lineno}"
            if place not in places:
                places.add(place)
                print(f"seed {seed}: {place}: {str(fault)[:120]}", flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    campaign = Campaign(options.reader)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        campaign.reader.read(*campaign.write(options.first, options.keep))
        return 0
    outcomes = fuzz(campaign, options.seconds, options.first)
    spent = f"{time.process_time():.0f} s"
    print(f"{options.reader}: {outcomes.total():,} inputs in {spent}: {dict(outcomes)}")
    return bool(outcomes["findings"])


if __name__ == "__main__":
    sys.exit(main())
