import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from opencompass_fastvllm.checkpoints.integrity import flaws
from opencompass_fastvllm.checkpoints.tensors import missing_tensors, refuse_missing_tensors
from opencompass_fastvllm.errors import ConfigError

PARTS = ("self_attn.q_proj.weight", "self_attn.q_proj.bias", "mlp.up_proj.weight")
WHOLE = {f"model.layers.{n}.{part}" for n in range(3) for part in PARTS}
WHOLE |= {"model.embed_tokens.weight", "lm_head.weight"}


def checkpoint(names, **config):
    config = dict(model_type="qwen2", num_hidden_layers=3, tie_word_embeddings=False) | config
    Path("config.json").write_text(json.dumps(config))
    for shard in range(2):
        tensors = {name: np.zeros(1) for name in sorted(names)[shard::2]}
        save_file(tensors, f"model-0000{shard + 1}-of-00002.safetensors")
    return Path()


@pytest.mark.parametrize("name", sorted(WHOLE))
def test_any_tensor_that_is_lacking_is_named(name):
    folder = checkpoint(WHOLE - {name})
    [found] = missing_tensors(folder)
    assert found in name and flaws(folder) == [f"the tensor {found} is missing"]
    with pytest.raises(ConfigError, match=f"lacks weights for {found}"):
        refuse_missing_tensors(".", {})
    refuse_missing_tensors(".", dict(load_format="dummy"))


def test_a_whole_layer_that_is_lacking_is_named():
    assert len(missing_tensors(checkpoint(WHOLE, num_hidden_layers=4))) == len(PARTS)


@pytest.mark.parametrize(
    ("names", "config"),
    [
        (WHOLE, {}),
        (WHOLE - {"lm_head.weight"}, dict(tie_word_embeddings=True)),
        (WHOLE | {"model.layers.1.mlp.up_proj.input_scale"}, {}),
        (WHOLE | {"model.layers.3.mlp.down_proj.weight"}, {}),  # a head that predicts ahead
        (WHOLE | {"mtp.layers.0.mlp.up_proj.weight"}, {}),
        (
            WHOLE ^ {"model.layers.1.mlp.up_proj.weight", "model.layers.1.mlp.up_proj.qweight"},
            dict(quantization_config={}),
        ),
        (WHOLE - {"model.layers.2.mlp.up_proj.weight"}, dict(model_type="deepseek_v3")),
        ({"layers.0.attention.wq.weight", "output.weight"}, dict(model_type="mistral")),
    ],
)
def test_a_sound_checkpoint_is_not_refused(names, config):
    assert missing_tensors(checkpoint(names, **config)) == []


def test_real_checkpoints_are_whole(model_path):
    assert flaws(Path(model_path)) == []
