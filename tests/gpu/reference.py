"""What the tests of our attention kernels compare them with."""

import torch

from tests.gpu.device import DEVICE


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def in_float32(query, keys, values):
    group, new, length = query.shape[1] // keys.shape[1], len(query), len(keys)
    keys, values = (part.float().repeat_interleave(group, 1) for part in (keys, values))
    future = torch.ones(new, length, dtype=torch.bool, device=DEVICE).triu(length - new + 1)
    heads = []
    for head in range(query.shape[1]):  # a long prompt's scores take 6 GiB for all heads at once
        scores = query[:, head].float() @ keys[:, head].T * query.shape[2] ** -0.5
        heads.append(scores.masked_fill(future, -torch.inf).softmax(-1) @ values[:, head])
    return torch.stack(heads, 1)
