import pytest

from opencompass_fastvllm.replicas.faults import Fault, classify


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", Fault.OUT_OF_MEMORY),
        ("zmq.error.ZMQError: Address already in use", Fault.PORT_TAKEN),
        ("At most 1 image(s) may be provided in one prompt.", Fault.TOO_MANY_IMAGES),
        ("exceeds the pre-allocated encoder cache size", Fault.IMAGE_TOO_LARGE),
        ("This model's maximum context length is 512 tokens.", Fault.PROMPT_TOO_LONG),
        ("its process got SIGKILL", Fault.OTHER),
    ],
)
def test_each_wording_has_its_fault(message, fault):
    assert classify(message) is fault
