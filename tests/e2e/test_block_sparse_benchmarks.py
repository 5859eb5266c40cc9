"""The benchmark of block-sparse attention, tried out at tiny sizes on the CPU."""

from benchmark_runs import run

from bench.block_sparse import TARGETS


def test_every_row_is_filled(tmp_path):
    """The peer fails unless it has kernel_bench's lists, and its output is that of those lists."""
    status, report = run("bench.block_sparse", tmp_path)
    assert (status, report["failures"]) == (0, {})
    assert report["rows"].keys() == TARGETS.keys()
    assert all(row["result"] > 0 for row in report["rows"].values())
