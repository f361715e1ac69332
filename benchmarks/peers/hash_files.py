"""Read a folder's files and hash them with XXH3-128, as the manifest's checksums are made.

usage: hash_files.py FOLDER THREADS
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from xxhash import xxh3_128


def hashed(path: str) -> int:
    hasher = xxh3_128()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            hasher.update(data)
        hasher.hexdigest()
        return file.tell()


paths = [entry.path for entry in os.scandir(sys.argv[1]) if entry.name[0] not in "._"]
with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    print(json.dumps({"bytes": sum(pool.map(hashed, paths))}))
