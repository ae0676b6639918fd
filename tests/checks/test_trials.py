"""The advice that `wavefeed bench` draws from its trials."""

from wavefeed.checks.trials import Trial, enough_workers


def test_bench_advises_the_fewest_workers_that_come_near_the_best():
    speeds = {0: 990, 1: 300, 2: 580, 4: 910, 8: 1000, 16: 950}
    assert enough_workers([Trial(workers, speed, 1, {}, []) for workers, speed in speeds.items()]) == 4
