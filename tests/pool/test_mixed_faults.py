"""A run survives crashes, stalls, journal damage and resumes, in any order."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from opencompass_fastvllm.storage.journal import Journal
from tests.pool.test_coordinator import submit, texts
from tests.support.scripted import Bench, ScriptedReplica, count_text

STEP_SECONDS = 10
# In simulated time, each fault may cost one stall, and the work itself takes less than one.
SECONDS_PER_FAULT = 620
NAMED_CAUSES = ("scripted death", "sent no token")
faults = st.tuples(
    st.sampled_from(["kill", "stall", "resume", "flip a byte", "tear the end"]),
    st.integers(0, 6),
    st.integers(0, 10**6),
)


class Invocation:
    def __init__(self, folder, replicas, lengths):
        self.journal = Journal(folder, "data")
        self.bench = Bench(replicas, lambda: ScriptedReplica(max_sequences=3))
        self.job, self.samples = submit(self.bench, lengths, self.journal)

    def work(self, steps):
        for _ in range(steps):
            if not self.bench.coordinator.idle:
                self.bench.step(tokens=7, seconds=STEP_SECONDS)


def damage(file, kind, place):
    data = bytearray(file.read_bytes())
    place %= len(data) or 1
    if kind == "flip a byte" and data:
        data[place] ^= 1
    file.write_bytes(data[:place] if kind == "tear the end" else data)


@settings(max_examples=300)
@given(
    lengths=st.lists(st.integers(0, 60), min_size=1, max_size=6),
    replicas=st.integers(1, 3),
    script=st.lists(faults, max_size=8),
)
def test_a_run_ends_in_time_with_the_right_rows_or_a_named_cause(lengths, replicas, script):
    with tempfile.TemporaryDirectory() as scratch:
        run = Invocation(Path(scratch), replicas, lengths)
        for kind, steps, place in script:
            run.work(steps)
            replica = run.bench.slots[place % replicas].replica
            if kind == "kill" and replica:
                replica.die()
            elif kind == "stall" and replica:
                replica.step = lambda tokens: None
            elif kind not in ("kill", "stall"):  # the command is killed, and saves nothing more
                run.journal.close()
                damage(run.journal.path, kind, place)
                run = Invocation(Path(scratch), replicas, lengths)
        run.work((len(script) + 1) * SECONDS_PER_FAULT // STEP_SECONDS)
        run.journal.close()
        assert run.bench.coordinator.idle
        if run.job.error:
            assert any(cause in str(run.job.error) for cause in NAMED_CAUSES)
            run = Invocation(Path(scratch), replicas, lengths)
            run.work(SECONDS_PER_FAULT // STEP_SECONDS)
            run.journal.close()
        assert texts(run.samples) == [count_text(length) for length in lengths]
