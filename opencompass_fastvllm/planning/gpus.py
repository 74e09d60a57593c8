"""Data sheets of known GPUs, and parsing of their names. docs/plan.md gives the sources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opencompass_fastvllm import nvml
from opencompass_fastvllm.errors import ConfigError

MIB = 1 << 20
# nvidia-smi's total is this much more than CUDA can use. A CUDA context then takes some more.
DRIVER_BYTES = 616 * MIB
CONTEXT_BYTES = 520 * MIB


@dataclass(frozen=True)
class GpuSpec:
    name: str
    memory_mib: float  # as nvidia-smi shows it
    gigabytes_per_second: float
    teraflops: float  # dense bfloat16
    nvlink: bool = False
    fp8: bool = False
    hopper: bool = False  # so vLLM uses FlashAttention 3
    runs_our_kernels: bool = True  # Ampere, Ada and Hopper do
    used_mib: float = 0  # by other processes

    @property
    def ada(self) -> bool:
        return self.fp8 and not self.hopper

    @property
    def total_bytes(self) -> float:
        return self.memory_mib * MIB - DRIVER_BYTES

    @property
    def free_bytes(self) -> float:
        return self.total_bytes - CONTEXT_BYTES - self.used_mib * MIB


KNOWN_GPUS = (  # where two share a chip, the first is the default
    GpuSpec("L20", 46_068, 864, 119.5, fp8=True),
    GpuSpec("L40S", 46_068, 864, 362, fp8=True),
    GpuSpec("H20 96GB", 97_871, 4000, 148, nvlink=True, fp8=True, hopper=True),
    GpuSpec("H20 141GB", 143_771, 4800, 148, nvlink=True, fp8=True, hopper=True),
    GpuSpec("A100 80GB", 81_920, 2039, 312, nvlink=True),
    GpuSpec("A100 40GB", 40_960, 1555, 312, nvlink=True),
    GpuSpec("A800 80GB", 81_920, 2039, 312, nvlink=True),
    GpuSpec("H100 80GB", 81_559, 3350, 989, nvlink=True, fp8=True, hopper=True),
    GpuSpec("H800 80GB", 81_559, 3350, 989, nvlink=True, fp8=True, hopper=True),
    GpuSpec("H200 141GB", 143_771, 4800, 989, nvlink=True, fp8=True, hopper=True),
    GpuSpec("4090 24GB", 24_564, 1008, 165, fp8=True),
    # A bridge can link a pair of these, but most have none.
    GpuSpec("A100 PCIe 80GB", 81_920, 1935, 312),
    GpuSpec("A100 PCIe 40GB", 40_960, 1555, 312),
    GpuSpec("A800 PCIe 80GB", 81_920, 1935, 312),
    GpuSpec("A800 PCIe 40GB", 40_960, 1555, 312),
    GpuSpec("H100 PCIe 80GB", 81_559, 2000, 756, fp8=True, hopper=True),
    GpuSpec("H800 PCIe 80GB", 81_559, 2000, 756, fp8=True, hopper=True),
    GpuSpec("H100 NVL 94GB", 95_830, 3900, 835, fp8=True, hopper=True),
    GpuSpec("H800 NVL 94GB", 95_830, 3900, 835, fp8=True, hopper=True),
)
SLOT_FORM = re.compile(r"PCI[- ]?E(?: ?(?:GEN ?)?[345](?:\.0)?\b)?|NVL(?!INK)")
COUNT_FIRST = re.compile(r"(\d{1,3})(?:\s*[x×*]\s*|\s+)(.+)", re.IGNORECASE)
COUNT_LAST = re.compile(r"(.+?\d.*?)\s*[x×*:]\s*(\d{1,3})", re.IGNORECASE)


def split_count(text: str) -> tuple[int, str]:
    text = text.strip()
    if found := COUNT_FIRST.fullmatch(text):
        count, name = int(found[1]), found[2]
    elif found := COUNT_LAST.fullmatch(text):
        count, name = int(found[2]), found[1]
    else:
        count, name = 1, text
    if count < 1:
        raise ConfigError(f"{text!r} has a count of 0. Give at least one GPU, as in 2xL20.")
    return count, name


def find_gpu(name: str) -> GpuSpec | None:
    text = name.upper().replace("RTX", " ").replace("H20-3E", "H20 141GB")
    forms = {"NVL" if found == "NVL" else "PCIe" for found in SLOT_FORM.findall(text)}
    words = re.findall(r"[A-Z0-9]+", SLOT_FORM.sub(" ", text))
    chips = [word for word in words if any(word == gpu.name.split()[0] for gpu in KNOWN_GPUS)]
    if len(chips) > 1 or "+" in text:
        raise ConfigError(f"{name!r} names several GPUs. Give one kind and its count, as in 2xL20.")
    sizes = (re.fullmatch(r"(\d+)(?:GI?B?)?", word) for word in words if word not in chips)
    size = next(filter(None, sizes), None)
    same_chip = [gpu for gpu in KNOWN_GPUS if gpu.name.split()[0] in chips]
    if size:
        same_chip = [
            gpu
            for gpu in same_chip
            if abs(gpu.memory_mib / 1024 - int(size[1])) < 0.1 * int(size[1])
        ]
    if not (forms and same_chip):
        return next(iter(same_chip), None)
    form = "NVL" if "NVL" in forms else "PCIe"  # an NVL sits in a PCIe slot too
    in_a_slot = sorted(same_chip, key=lambda gpu: (form not in gpu.name, gpu.nvlink))
    return replace(in_a_slot[0], nvlink=False)


def unknown_gpu(name: str) -> ConfigError:
    return ConfigError(
        f"{name!r} is not one of {', '.join(gpu.name for gpu in KNOWN_GPUS)}. Describe it with "
        "--gpu-memory, --gpu-bandwidth and --gpu-tflops."
    )


def local_gpus() -> list[GpuSpec]:
    """Return the visible GPUs, with their current memory use. An unknown GPU's speeds are 0."""
    return list(map(spec_of, nvml.visible_gpus()))


def spec_of(installed: nvml.InstalledGpu) -> GpuSpec:
    gpu = find_gpu(installed.name) or _unknown(installed)
    return replace(gpu, memory_mib=installed.total_mib, used_mib=installed.used_mib)


def _unknown(installed: nvml.InstalledGpu) -> GpuSpec:
    return GpuSpec(
        installed.name,
        0,
        0,
        0,
        hopper=installed.generation == 9,
        runs_our_kernels=installed.generation in (8, 9),
    )


def tightest(gpus: Sequence[GpuSpec]) -> GpuSpec:
    """Return the GPU with the least free memory, with only the features that all of them have.

    Every replica gets the same settings, so these must suit every GPU.
    """
    return replace(
        min(gpus, key=lambda gpu: gpu.free_bytes),
        hopper=all(gpu.hopper for gpu in gpus),
        runs_our_kernels=all(gpu.runs_our_kernels for gpu in gpus),
    )
