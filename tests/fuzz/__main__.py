"""`make fuzz`: prints each fault with its seed, then how the inputs ended."""

import sys
import tempfile
from collections import Counter
from itertools import chain
from pathlib import Path

import typer

from tests.fuzz.readers import FAULT, fuzz_readers, sound_inputs
from tests.fuzz.uploads import fuzz_uploads


def main(files: int = 3000, uploads: int = 500, first: int = 0):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        inputs = sound_inputs(Path(folder))
        for seed, name, outcome in chain(
            fuzz_readers(inputs, range(first, first + files)),
            fuzz_uploads(inputs, range(first, first + uploads), Path(folder)),
        ):
            counts["uploads" if name.startswith("upload") else "files", outcome.partition(":")[0]] += 1
            if outcome.startswith((FAULT, "decoder crash")):
                print(f"seed {seed}, {name}: {outcome}", flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}, {outcome}: {count}")
    sys.exit(any(outcome == FAULT for _, outcome in counts))


if __name__ == "__main__":
    typer.run(main)
