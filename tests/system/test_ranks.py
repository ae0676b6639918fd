"""Real processes under torchrun: agreement at the start, weighted gradients and gathered results."""

import json
import textwrap

import pytest
from helpers import table_of, torchrun

SCRIPT = """
    import json, sys, time, warnings
    from itertools import islice
    from pathlib import Path
    import torch, wavefeed as wf
    from wavefeed.distributed import agreement

    folder = Path(sys.argv[1])
    torch.distributed.init_process_group("gloo")
    rank, found = torch.distributed.get_rank(), {}
    corpus = wf.open(folder / "u")

    class Targets(wf.Task):
        def example(self, row, rng):
            if row["bad"]:
                raise ValueError
            return torch.arange(int(row.duration)) * row.duration
        def collate(self, examples):
            return {"labels": torch.cat(examples).long()}

    def make(corpus=corpus, **options):
        return wf.Loader(corpus, Targets(), **{"batch_seconds": 12, "workers": 0, "on_error": "skip"} | options)

    def attempt(name, loader, steps=1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                list(islice(loader, steps))
                found[name] = str(caught[0].message) if caught else "ran"
            except wf.Error as error:
                found[name] = str(error)

    odd = rank == 1
    moved = make(seed=9)
    moved.load_state_dict(moved.state_dict() | {"consumed": 3 * odd})
    for name, loader in {
        "seed": make(seed=odd + 1),
        "budget": make(batch_seconds=20 + odd),
        "manifest": make(corpus[odd:], seed=3),
        "shares": make(wf.mix([corpus, corpus], [1, 1 + odd])),
        "state": moved,
        "plan": wf.Plan(corpus, batch_rows=2 + odd),
        "same": make(seed=4),
    }.items():
        attempt(name, loader)
        torch.distributed.barrier()

    agreement.PATIENCE_SECONDS = 1.5
    if rank == 0:
        attempt("alone", make(seed=5, rank=0, world_size=1))
        attempt("peek", make(shuffle=False, batch_rows=1))
        attempt("evaluation alone", make(shuffle=False, batch_rows=2), None)
    torch.distributed.barrier()
    time.sleep(0.5 * (rank == 0))
    attempt("after a peek", make(shuffle=False, batch_rows=1), None)
    time.sleep(4 * odd)
    attempt("late", make(seed=10 + odd, batch_rows=1), 2)
    torch.distributed.barrier()
    agreement.PATIENCE_SECONDS = 60

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    batches, results = list(make(batch_rows=1, shuffle=False)), wf.Results()
    for batch, weight in zip(batches, wf.loss_weights(batches)):
        (model(batch["labels"][:, None].float()).mean() * weight).backward()
        results.add(batch, [row.duration for row in batch.rows])
    found |= {"gradient": model.module.weight.grad.item(), "results": results.gather()}
    found["fillers"] = sum(batch.filler for batch in batches)
    (folder / f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()
"""
SECONDS = [3, 1, 7, 2, 9, 5, 4]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    table_of(folder / "u", SECONDS, bad=lambda n: n == 2)
    (folder / "script.py").write_text(textwrap.dedent(SCRIPT))
    result = torchrun(3, folder / "script.py", folder)
    assert result.returncode == 0, result.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("seed", "seed is"),
        ("budget", "batch_seconds is"),
        ("manifest", "ids or their order differ"),
        ("shares", "sources or weights differ"),
        ("state", "consumed is"),
        ("plan", "batch_rows is"),
    ],
)
def test_a_mismatch_is_an_error_on_every_rank(found, name, cause):
    assert all("would run different plans" in own[name] and cause in own[name] for own in found), found


def test_ranks_that_agree_run_and_one_alone_does_not_hang(found):
    assert {own[name] for own in found for name in ("same", "after a peek")} == {found[0]["alone"]} == {"ran"}
    assert found[0]["peek"] == "ran"


def test_one_ranks_part_is_not_taken_for_a_whole_evaluation(found):
    assert "has only rank 0's part of the rows" in found[0]["evaluation alone"]


def test_a_rank_that_comes_late_with_another_plan_raises(found):
    assert "rank 1 and rank 0 would run different plans: seed is 10 there and 11 here" in found[1]["late"]


def test_the_gradient_is_that_of_the_mean_over_all_targets(found):
    targets = [n * seconds for seconds in SECONDS if seconds != 7 for n in range(seconds)]
    assert [own["gradient"] for own in found] == pytest.approx([sum(targets) / len(targets)] * 3)
    assert sum(own["fillers"] for own in found) == 3


def test_every_rank_gets_each_result_once(found):
    assert [own["results"] for own in found] == [[[f"u{n}", s] for n, s in enumerate(SECONDS) if s != 7]] * 3
