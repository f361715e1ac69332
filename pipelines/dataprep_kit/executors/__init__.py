"""Running calls in no particular order: in this process, on local workers, or as Ray tasks."""
