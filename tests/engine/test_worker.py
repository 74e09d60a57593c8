from unittest import mock

import pytest

from opencompass_fastvllm.engine.worker import Worker
from opencompass_fastvllm.replicas.protocol import Measured


@pytest.mark.parametrize("steps", [1, 7, 1500])
def test_the_figures_cover_most_of_a_run_that_ends_while_its_last_sample_runs(steps):
    """That is how a run ends whose last output loops, or reaches a stop string."""
    engine, connection = mock.Mock(image_threads=1, busy=True), mock.Mock()
    engine.step.side_effect = [([], [])] * steps
    engine.measure = lambda: Measured(sequence_steps=engine.step.call_count)
    with mock.patch.object(Worker, "_listen"), pytest.raises(StopIteration):
        Worker(engine, connection).serve()
    sent = [call.args[0].sequence_steps for call in connection.send.call_args_list]
    assert sent[-1] >= 0.8 * steps
    assert len(sent) < 40  # each one interrupts the engine
