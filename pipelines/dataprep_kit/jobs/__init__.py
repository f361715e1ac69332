"""Running a job: tasks on workers, blocks into shards, shards into a committed output."""
