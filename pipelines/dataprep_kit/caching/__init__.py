"""A store of arrays by content, `DiskCache` on top of it, and what `dataprep cache` puts in it."""
