"""What version 0.1 did, and must go on doing.

record.py wrote data/ with its first release, and record_second.py wrote data/second with what the
second added. The tests use only public names, so they hold however the package is rearranged. If
one fails, mend the package: the data is never recorded with a later one.
"""

import json
from pathlib import Path

DATA = Path(__file__).resolve().parent / "data"


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_text())
