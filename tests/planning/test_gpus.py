import pytest

from opencompass_fastvllm.planning.gpus import KNOWN_GPUS, find_gpu, local_gpus, split_count
from tests.planning.test_plan import plan


@pytest.mark.parametrize(
    ("name", "bandwidth", "teraflops", "nvlink"),
    [
        ("NVIDIA H100 80GB HBM3", 3350, 989, True),
        ("H100 SXM5 with NVLink", 3350, 989, True),
        ("NVIDIA H100 PCIe", 2000, 756, False),
        ("h100pcie", 2000, 756, False),
        ("H100 PCI-E 5.0", 2000, 756, False),
        ("NVIDIA H100 NVL", 3900, 835, False),
        ("H100-94GB", 3900, 835, False),
        ("NVIDIA H800", 3350, 989, True),
        ("NVIDIA H800 PCIe", 2000, 756, False),
        ("NVIDIA H200 NVL", 4800, 989, False),
        ("NVIDIA A100-SXM4-80GB", 2039, 312, True),
        ("NVIDIA A100 80GB PCIe", 1935, 312, False),
        ("NVIDIA A100-PCIE-40GB", 1555, 312, False),
        ("NVIDIA A800 80GB PCIe", 1935, 312, False),
        ("L20 PCIe", 864, 119.5, False),
    ],
)
def test_a_gpus_form_decides_its_speeds(name, bandwidth, teraflops, nvlink):
    gpu = find_gpu(name)
    assert (gpu.gigabytes_per_second, gpu.teraflops, gpu.nvlink) == (
        bandwidth,
        teraflops,
        nvlink,
    )


def test_each_gpu_is_found_by_the_name_that_we_print():
    assert [find_gpu(gpu.name) for gpu in KNOWN_GPUS] == list(KNOWN_GPUS)


@pytest.mark.parametrize("text", ["2xH100 PCIe", "H100 PCIe x2", "2 h100-pcie", "H100-PCIe:2"])
def test_a_count_beside_a_form(text):
    count, name = split_count(text)
    assert (count, find_gpu(name).name) == (2, "H100 PCIe 80GB")


def test_an_installed_pcie_gpu_is_planned_as_slower(install_gpus, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    install_gpus("NVIDIA H100 PCIe", 81559, [0, 0])
    assert not local_gpus()[0].nvlink
    sxm = plan("32B", "--gpus", "2xH100")
    assert plan("32B")["estimated_seconds"] > 1.3 * sxm["estimated_seconds"]
