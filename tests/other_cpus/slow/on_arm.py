"""The emulated Python's side: it runs the cases in one file, and writes their results to another."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    cases, results = map(Path, sys.argv[1:])
    results.write_bytes(
        pickle.dumps({name: case.run() for name, case in pickle.loads(cases.read_bytes()).items()})
    )
