import torch


def awkward_matrix(rows, columns, device="cpu"):
    """Ordinary weights, with zeros, subnormals, outliers and rows of other sizes among them."""
    matrix = 0.02 * torch.randn(rows, columns, generator=torch.Generator().manual_seed(0))
    matrix[0] *= 0  # of both signs
    matrix[1] *= 1e6
    matrix[2] *= 1e-20
    matrix[3, :4] = torch.tensor([0.0, -0.0, 1e-39, -1e-40])
    matrix[4, [5, -1]] = torch.tensor([3000.0, -77.0])
    matrix[-1, ::3] = 0
    return matrix.bfloat16().to(device)


def same_bits(first, second):
    return torch.equal(first.view(torch.int16), second.view(torch.int16))


def unpacked_by_the_book(matrix):
    """As docs/speed.md describes the format, and with none of the kernels' code."""
    height, width = matrix.shape
    by_row = matrix.words.permute(2, 0, 3, 1, 4).reshape(3, -1, width // 4)
    first, second, third = by_row[:, :height].int()
    fourth = first >> 11 & 0xF | (second >> 11 & 0xF) << 4 | (third >> 11 & 7) << 8
    codes = torch.cat([first, second, third, fourth | (third >> 14 & 1) << 15], dim=1)
    sizes = (1 + (codes & 0x7F) / 128) * torch.exp2((codes >> 7 & 0xF) - 15.0)
    plain = (torch.where(codes & 0x8000 > 0, -sizes, sizes) * matrix.scales[:, None]).bfloat16()
    plain.view(torch.int16).view(-1)[matrix.exception_places.long()] = matrix.exception_values.view(
        torch.int16
    )
    return plain
