"""Only decompress and decode the ids of a folder of Parquet or WebDataset shards, on all cores.

usage: decode_ids.py FOLDER PROCESSES
"""

import json
import sys
import tarfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def count_ids(path: Path) -> int:
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(path)
        groups = (file.read_row_group(n, use_threads=False) for n in range(file.num_row_groups))
        return sum(len(chunk.values) for group in groups for chunk in group["input_ids"].chunks)
    import msgspec

    decode = msgspec.json.Decoder(list[int]).decode
    with tarfile.open(path) as tar:
        return sum(len(decode(zlib.decompress(tar.extractfile(m).read(), 31))) for m in tar)


if __name__ == "__main__":
    paths = [path for path in Path(sys.argv[1]).iterdir() if path.suffix in (".parquet", ".tar")]
    with ProcessPoolExecutor(int(sys.argv[2])) as pool:
        print(json.dumps({"tokens": sum(pool.map(count_ids, paths))}))
