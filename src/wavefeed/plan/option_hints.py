"""Hints for users who pass options of PyTorch, Lhotse or NeMo to a `Loader` or a `Plan`."""

_ROWS = "Use batch_rows= for a fixed count of rows, or batch_seconds= for batches that are sized by their length."
_SECONDS = "Use batch_seconds=. To drop long rows, use corpus.filter(max_seconds=)."
_BUCKETS = "Rows are bucketed by length without any setting. Remove this option."
_SAMPLER = "Rows are shuffled, bucketed and sharded automatically. Remove this option, and give batch_seconds=."

PLAN_HINTS = {
    "batch_size": _ROWS,
    "max_cuts": "Use batch_rows=.",
    "max_duration": _SECONDS,
    "batch_duration": _SECONDS,
    "max_tokens": "Use batch_tokens=.",
    "quadratic_duration": "Use quadratic_seconds= of wavefeed.Loader.",
    "num_buckets": _BUCKETS,
    "bucket_duration_bins": _BUCKETS,
    "num_replicas": "Use world_size=.",
    "generator": "Use seed=.",
    "sampler": _SAMPLER,
    "batch_sampler": _SAMPLER,
}
LOADER_HINTS = PLAN_HINTS | {
    "quadratic_duration": "Use quadratic_seconds=.",
    "num_workers": "Use workers=, or omit it to use this rank's part of the cores.",
    "max_steps": "Use steps=.",
    "collate_fn": "The task makes the batches: subclass wavefeed.Task, and define collate.",
    "pin_memory": 'Batches are pinned once CUDA has started. Remove this option, or use device="cuda".',
    "persistent_workers": "The workers stay until loader.close(). Remove this option.",
    "prefetch_factor": "Each worker prefetches two batches. Remove this option.",
    "worker_init_fn": "Each row has its own random generator, so workers need no seeding. Remove this option.",
    "timeout": "Use deadline=.",
    "dataset": "Give the corpus first, as in Loader(corpus, task, batch_seconds=200).",
}
