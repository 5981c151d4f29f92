import functools

import numpy as np
import pytest
from helpers import load_image, save_image

import silt_jax
from silt_jax import SiltError, images, scenes
from silt_jax.models import initialization
from silt_jax.removal.pipeline import RemovalInputs, RemovalOptions, RemovalRequest
from silt_jax.removal.spec import Spec, save_model

SCENE = scenes.generate(1000)
SHADOW_POINT = np.argwhere(SCENE.mask)[0, ::-1].tolist()


@pytest.fixture(scope="module")
def relighter():
    return silt_jax.load_remover(sampler="relight")


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prior")
    spec = Spec({"channels": 16, "multipliers": (1,), "attention": (), "groups": 4, "head_channels": 16}, image_size=16)
    save_model(directory, spec, initialization.create_random_variables(spec.create_network(), 0))
    return directory


def create_inputs(mask=SCENE.mask):
    return RemovalInputs(images.Raster(SCENE.photo), mask)


def test_failed_requests_become_results_and_do_not_stop_the_others(relighter):
    def fail_loading():
        raise SiltError("b.png: cannot be read")

    load_fns = {"a": create_inputs, "b": fail_loading, "c": lambda: create_inputs(0 * SCENE.mask), "d": create_inputs}
    requests = [RemovalRequest(name, load_fn, SCENE.mask.shape, f"{name}.png") for name, load_fn in load_fns.items()]
    options = RemovalOptions(points=[SHADOW_POINT])
    outcomes = dict(relighter.pipeline.remove_shadows(requests, options, lambda x: (x.context, x.outcome)))
    assert str(outcomes["b"]) == "b.png: cannot be read" and str(outcomes["c"]).startswith("c.png: at=")
    for name in "ad":
        np.testing.assert_array_equal(outcomes[name].raster.rgb, relighter(SCENE.photo, SCENE.mask, at=SHADOW_POINT))


def test_large_image_is_loaded_and_consumed_alone(relighter):
    events = []

    def load_inputs(index):
        events.append(f"load {index}")
        return create_inputs()

    shapes = [SCENE.mask.shape, (4001, 4000), (4001, 4000), SCENE.mask.shape]
    requests = [RemovalRequest(i, functools.partial(load_inputs, i), shape) for i, shape in enumerate(shapes)]
    list(relighter.pipeline.remove_shadows(requests, RemovalOptions(), lambda x: events.append(f"consume {x.context}")))
    assert events == [f"{event} {index}" for index in range(4) for event in ("load", "consume")]


def test_polarity_check_does_not_decode_a_single_image_twice(relighter):
    remaining_inputs = [create_inputs()]
    requests = [RemovalRequest(None, remaining_inputs.pop, SCENE.mask.shape, polarity="auto")]
    relighter.pipeline.check_polarity(requests, "masks", "polarity")
    (output,) = relighter.pipeline.remove_shadows(requests, RemovalOptions(), lambda result: result.get_output())
    assert not output.has_empty_mask


def test_reference_without_ilvr_is_refused_by_the_command_and_in_python(relighter, silt, tmp_path):
    with pytest.raises(SiltError, match="relight sampler takes no reference"):
        relighter(SCENE.photo, SCENE.mask, references=SCENE.shadow_free)
    image_path, reference_path = (
        save_image(tmp_path / name / "a.png", SCENE.photo) for name in ("images", "references")
    )
    flags = "--sampler=relight", "--reference", reference_path, "--out", tmp_path / "out"
    assert "relight sampler takes no reference" in silt("remove", *flags, image_path, status=1)


def test_soft_mask_is_binarized_for_a_prior_by_the_command_and_in_python(prior, silt, tmp_path):
    soft_mask = SCENE.mask.copy()
    soft_mask[:2, :100] = np.maximum(soft_mask[:2, :100], np.arange(1, 101))
    image_path, mask_path = save_image(tmp_path / "a.png", SCENE.photo), save_image(tmp_path / "mask.png", soft_mask)
    remover = silt_jax.load_remover(prior, steps=2)
    expected = remover(SCENE.photo, SCENE.mask)
    np.testing.assert_array_equal(remover(image_path, mask_path), expected)
    silt("remove", "--model", prior, "--steps=2", "--masks", mask_path, "--out", tmp_path / "out", image_path)
    np.testing.assert_array_equal(load_image(tmp_path / "out/a.png"), expected)


def test_call_that_needs_the_builtin_detector_does_not_affect_later_calls(prior, run, monkeypatch):
    monkeypatch.setattr("silt_jax.removal.pipeline.load_detector", lambda: silt_jax.load_detector(run))
    remover = silt_jax.load_remover(prior, sampler="ddpm", steps=2)
    expected = remover(SCENE.photo)
    remover(SCENE.photo, box=(0, 0, 160, 120))
    np.testing.assert_array_equal(remover(SCENE.photo), expected)
