import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.pool.pool import Pool
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.protocol import Died
from opencompass_fastvllm.storage.journal import Journal
from tests.support.journals import restore
from tests.support.runs import eventually
from tests.support.scripted import RunningReplica, count_text, samples_for


def pool_of(replica):
    return Pool([ReplicaSlot("replica-0", lambda: replica)])


def test_many_threads_share_one_batch():
    pool = pool_of(RunningReplica(gate=lambda replica: replica.most_active == 16))

    def ask(length):
        samples = samples_for([f"{length}="])
        pool.run(Job(Source("data"), samples))
        return samples[0].outcome.text

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(ask, range(16))) == [count_text(n) for n in range(16)]
    pool.close()


def test_ctrl_c_saves_the_trace_so_far(tmp_path):
    replica = RunningReplica(gate=lambda replica: replica.generated < 14)
    pool, journal = pool_of(replica), Journal(tmp_path, "data")
    [sample] = samples_for(["500="], journal.declare({}))

    def interrupt():
        eventually(lambda: sample.generated == 14)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        pool.run(Job(Source("data", journal), [sample]))
    signal.signal(signal.SIGINT, previous)
    journal.close()
    assert len(restore(Journal(tmp_path, "data"), sample.key)) == 14
    pool.close()
    assert replica.closed


def test_an_engine_that_does_not_start_fails_every_caller_with_its_error():
    replica = RunningReplica()
    replica.start = lambda emit: emit(Died("CUDA out of memory"))
    pool = pool_of(replica)
    for _ in range(2):
        with pytest.raises(EngineError, match="did not start:\nCUDA out of memory"):
            pool.run(Job(Source("data"), samples_for(["5="])))
    pool.close()


def test_a_bug_on_the_pools_thread_reaches_the_caller():
    pool = pool_of(RunningReplica(script=lambda tokens: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        pool.run(Job(Source("data"), samples_for(["5="])))
    pool.close()


def test_the_package_and_its_core_import_nothing_heavy():
    program = "import sys, opencompass_fastvllm.pool.pool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "vllm", "opencompass", "transformers", "ray"} & set(loaded)
