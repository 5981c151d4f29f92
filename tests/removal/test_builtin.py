import cv2
import numpy as np
from helpers import REAL_DATA, load_image, needs_real_data

import silt_jax
from silt_jax import scenes
from silt_jax.models import hub

SCENE = scenes.generate(1000)


def test_builtin_remover_needs_no_download_with_masks(monkeypatch):
    monkeypatch.delattr(hub, "download_file")
    remover = silt_jax.load_remover()
    assert (remover.sampler, remover.network_calls) == ("conditional", 2)
    assert cv2.PSNR(remover(SCENE.photo, SCENE.mask), SCENE.shadow_free) > 32


def test_shadow_free_image_is_preserved(builtin):
    image = scenes.generate(1001).shadow_free
    assert cv2.PSNR(silt_jax.load_remover()(image), image) > 45


@needs_real_data
def test_builtin_remover_outperforms_relight_on_srd():
    test_directory = REAL_DATA / "srd/test"
    image_paths = sorted((test_directory / "shadow").iterdir())[::20]
    masks, targets = (
        [test_directory / name.format(path.stem) for path in image_paths]
        for name in ("masks/{}.png", "shadow_free/{}_free.jpg")
    )
    builtin_psnr, relight_psnr = (
        np.mean(
            list(map(cv2.PSNR, silt_jax.load_remover(sampler=sampler)(image_paths, masks), map(load_image, targets)))
        )
        for sampler in ("conditional", "relight")
    )
    assert builtin_psnr > relight_psnr + 1
