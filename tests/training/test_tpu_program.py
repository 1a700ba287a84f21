"""The step as it is handed to the TPU compiler. Lowering needs no libtpu, so these run everywhere."""

import re

import jax
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention as pallas

from jsedd.training.config import load_config, to_settings
from jsedd.training.design import design
from jsedd.training.step import Trainer, make_placement


@pytest.mark.parametrize("experiment", ["small", "openwebtext:autoregressive"])
def test_the_step_lowers_with_splash_attention_and_bfloat16_products(monkeypatch, experiment):
    make = pallas.make_splash_mha_single_device
    monkeypatch.setattr(pallas, "make_splash_mha_single_device", lambda mask, interpret, **rest: make(mask, **rest))
    settings = to_settings(load_config(experiment, {"runtime.dtype": "bfloat16", "runtime.attention": "splash"}))
    blueprint = design(settings, np.ones(50_257), None)
    trainer = Trainer(settings, blueprint, blueprint.network(make_placement(settings)))
    traced = trainer.step.trace(trainer.shapes, jax.ShapeDtypeStruct((512, 1024), np.int32))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()

    assert "tpu_custom_call" in text and "splash_mha" in text
    products = re.findall(r"dot_general.* : \((.*)\) ->", text)
    # The output layer's backward pass has the logits' float32 gradient on one side.
    in_blocks = [operands for operands in products if "768" in operands and "x5025" not in operands]
    assert len(in_blocks) >= 18 and [operands for operands in in_blocks if "f32" in operands] == []
    assert "HIGH" not in text  # At the default precision, a TPU rounds float32 operands to bfloat16.
