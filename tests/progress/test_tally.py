from array import array

from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.progress.tally import Tally


def test_quantiles_have_the_ranks_that_stored_reports_use():
    for count in [*range(1, 201), 100_000]:
        tally = Tally(Source("data"), lengths=array("i", reversed(range(count))))
        lengths = tally.entry().output_tokens
        assert (lengths.median, lengths.p90) == (count // 2, count * 9 // 10)
        assert list(lengths.quantiles) == [count * odd // 40 for odd in range(1, 40, 2)]
        assert type(lengths.median) is int


def test_a_dataset_with_no_outputs_has_lengths_of_zero():
    assert list(Tally(Source("data")).entry().output_tokens.quantiles) == [0] * 20
