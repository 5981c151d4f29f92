"""SILT's twelve augmentations, of which one is sampled per image. The parameter ranges follow the authors' code."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.ops.arrays import compute_luma
from silt_jax.ops.counterfeit import distraction, random_noise

GEOMETRIC = ("perspective", "rotate", "translate_x", "translate_y", "shear_x", "shear_y")
PHOTOMETRIC = ("blur", "brightness", "sharpness", "contrast")
COMMON = GEOMETRIC + PHOTOMETRIC
COUNTERFEITS = ("distraction", "random_noise")


def augment_example(
    key: PRNGKeyArray,
    image: Float[Array, "h w 3"],
    mask: Float[Array, "h w"],
    *,
    names: tuple[str, ...] = COMMON + COUNTERFEITS,
    magnitude: float = 0.3,
    darkening: float = 0.3,
    relabel: bool = True,
) -> tuple[Float[Array, "h w 3"], Float[Array, "h w"]]:
    """Applies one augmentation, sampled uniformly from `names`. Warps fill with black, labeled non-shadow.

    Under `vmap`, every branch of a `switch` would run. Instead, each type of operation is applied once, with identity
    parameters unless it was sampled.
    """
    if not names:
        return image, mask
    parameter_key, counterfeit_key = jax.random.split(key)
    uniforms = jax.random.uniform(parameter_key, (10,))
    selected_index = (uniforms[0] * len(names)).astype(int)
    is_selected = {
        name: selected_index == names.index(name) if name in names else False for name in COMMON + COUNTERFEITS
    }
    amount = magnitude * (2 * uniforms[1] - 1)

    image = _apply_filter(image, _create_filter_kernel(is_selected["blur"], is_selected["sharpness"], magnitude))
    image *= 1 + is_selected["brightness"] * 0.9 * amount
    image += is_selected["contrast"] * 0.7 * amount * (image - compute_luma(image).mean())
    image = jnp.clip(image, 0, 1)

    homographies = _create_homographies(amount, 0.6 * magnitude * uniforms[2:].reshape(4, 2))
    matrix = jnp.select(
        [is_selected[name] for name in GEOMETRIC], [homographies[name] for name in GEOMETRIC], jnp.eye(3)
    )
    warped = _warp_image(jnp.dstack([image, mask]), matrix)
    image, mask = warped[..., :3], warped[..., 3]

    extent, density = is_selected["distraction"] * 1.6 * magnitude, is_selected["random_noise"] * 0.3 * magnitude
    image, mask = distraction(counterfeit_key, image, mask, extent=extent, darkening=darkening, relabel=relabel)
    return random_noise(counterfeit_key, image, mask, density=density, relabel=relabel)


def _create_filter_kernel(blur: Array | bool, sharpen: Array | bool, magnitude: float) -> Float[Array, "3 3"]:
    identity = np.outer([0, 1, 0], [0, 1, 0])
    gaussian_1d = np.exp(-0.5 * (np.array([1, 0, 1]) / (2 * magnitude)) ** 2)
    gaussian = np.outer(gaussian_1d, gaussian_1d) / gaussian_1d.sum() ** 2
    smooth = (1 + 4 * identity) / 13  # Pillow's SMOOTH filter, the baseline of torchvision's sharpening.
    return jnp.select([blur, sharpen], [gaussian, smooth + 10 * magnitude * (identity - smooth)], identity)


def _apply_filter(image: Float[Array, "h w c"], kernel: Float[Array, "3 3"]) -> Float[Array, "h w c"]:
    height, width, _ = image.shape
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="reflect")
    return sum((kernel[y, x] * padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3)), jnp.zeros(()))


def _create_homographies(amount: Array, insets: Float[Array, "4 2"]) -> dict[str, Float[Array, "3 3"]]:
    """Returns each warp's homography from output to input coordinates, both normalized to [-1, 1]."""
    angle, shift, shear = jnp.deg2rad(179 * amount), 2 * 0.7 * amount, jnp.tan(jnp.deg2rad(60 * amount))
    cos, sin, eye = jnp.cos(angle), jnp.sin(angle), jnp.eye(3)
    corners = jnp.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    return {
        "perspective": _multiply_matrices(
            _compute_basis_homography(corners), _compute_adjugate(_compute_basis_homography(corners * (1 - insets)))
        ),
        "rotate": jnp.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]),
        "translate_x": eye.at[0, 2].set(shift),
        "translate_y": eye.at[1, 2].set(shift),
        "shear_x": eye.at[0, 1].set(shear),
        "shear_y": eye.at[1, 0].set(shear),
    }


def _multiply_matrices(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")  # An accelerator's default precision would displace pixels.


def _compute_adjugate(matrix: Float[Array, "3 3"]) -> Float[Array, "3 3"]:
    """Returns the inverse up to scale, which suffices for a homography."""
    return jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0)).T


def _compute_basis_homography(points: Float[Array, "4 2"]) -> Float[Array, "3 3"]:
    """Returns the homography that maps the standard projective basis to four `points`."""
    columns = jnp.vstack([points.T, jnp.ones(4)])
    return columns[:, :3] * _multiply_matrices(_compute_adjugate(columns[:, :3]), columns[:, 3])


def _warp_image(image: Float[Array, "h w c"], matrix: Float[Array, "3 3"]) -> Float[Array, "h w c"]:
    height, width, _ = image.shape
    y = (2 * jnp.arange(height)[:, None] + 1) / height - 1
    x = (2 * jnp.arange(width) + 1) / width - 1
    u, v, scale = (row[0] * x + row[1] * y + row[2] for row in matrix)
    source_coordinates = [((v / scale + 1) * height - 1) / 2, ((u / scale + 1) * width - 1) / 2]
    return jax.vmap(lambda channel: jax.scipy.ndimage.map_coordinates(channel, source_coordinates, order=1), 2, 2)(
        image
    )
