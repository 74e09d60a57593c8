"""python -m benchmarks.round_trip MODEL: packs every linear matrix, and compares the bits."""

import sys

import torch
from safetensors import safe_open

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.engine.packed.format import pack
from tests.support.matrices import same_bits, unpacked_by_the_book


def exception_counts(model: str):
    for file in sorted(hubs.locate(model).glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for name in filter(lambda key: key.endswith("_proj.weight"), tensors.keys()):
                plain = tensors.get_tensor(name)
                matrix = pack(plain)
                if not same_bits(unpacked_by_the_book(matrix), plain):
                    sys.exit(f"{name} did not come back.")
                yield len(matrix.exception_places), plain.numel()


if __name__ == "__main__":
    exceptions, weights = torch.tensor(list(exception_counts(sys.argv[1]))).T
    print(
        f"All {len(weights)} matrices came back. {exceptions.sum() / weights.sum():.5%} of their "
        f"weights are exceptions, and {(exceptions / weights).max():.4%} in the worst."
    )
