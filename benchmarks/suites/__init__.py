"""A suite is a file with `run(bench)`, which yields tables, and a line in `SUITES`."""

from collections.abc import Callable, Iterator

from harness.bench import Bench
from harness.report import Table
from suites import (
    batching,
    blend,
    cache,
    chat,
    cluster,
    convert,
    crawl,
    driver,
    embed,
    exact,
    feed,
    images,
    incremental,
    index,
    memory,
    near_dedup,
    packing,
    quality,
    reading,
    release,
    rules,
    scale,
    semantic_dedup,
    serial,
    startup,
    tokenize,
    trace,
    verify,
)

SUITES: dict[str, Callable[[Bench], Iterator[Table]]] = {
    "tokenize": tokenize.run,
    "convert": convert.run,
    "memory": memory.run,
    "serial": serial.run,
    "startup": startup.run,
    "packing": packing.run,
    "blend": blend.run,
    "trace": trace.run,
    "incremental": incremental.run,
    "chat": chat.run,
    "index": index.run,
    "reading": reading.run,
    "batching": batching.run,
    "cache": cache.run,
    "embed": embed.run,
    "feed": feed.run,
    "images": images.run,
    "verify": verify.run,
    "rules": rules.run,
    "quality": quality.run,
    "near_dedup": near_dedup.run,
    "crawl": crawl.run,
    "semantic_dedup": semantic_dedup.run,
    "cluster": cluster.run,
    "driver": driver.run,
    "scale": scale.run,
    "exact": exact.run,
    "release": release.run,
}
SHORT = ["tokenize", "convert", "memory", "serial", "startup", "packing", "embed", "feed", "verify"]
LONG = [name for name in SUITES if name not in (*SHORT, "exact", "release")]
