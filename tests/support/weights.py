import numpy as np
from safetensors.numpy import save_file


def write_weights(file, value=0.0):
    save_file({"weight": np.full(64, value, np.float32)}, str(file))
