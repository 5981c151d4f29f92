"""Noise schedules, and the sequences of timesteps that samplers visit.

A sampler's schedule has one row `(t, t_next)` for each transition. Timestep -1 is the clean image.
"""

import numpy as np
from jaxtyping import Float, Int

from silt_jax.errors import SiltError

Schedule = Int[np.ndarray, "transitions 2"]


def noise_schedule(name: str, timesteps: int) -> Float[np.ndarray, " timesteps"]:
    """Returns the betas of the "linear" (Ho et al. 2020) or "cosine" (Nichol and Dhariwal 2021, Eq. 17) schedule.

    Args:
        name: "linear" or "cosine".
        timesteps: The number of timesteps.

    Returns:
        The variance that each timestep adds.

    Example:
        >>> removal.noise_schedule("linear", 1000)[[0, -1]].tolist()
        [0.0001, 0.02]
    """
    if name == "linear":
        betas = np.linspace(1e-4, 0.02, timesteps) * 1000 / timesteps
    elif name == "cosine":
        signal = np.cos((np.linspace(0, 1, timesteps + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
        betas = 1 - signal[1:] / signal[:-1]
    else:
        raise SiltError(f"The noise schedule {name!r} is unknown. Choose linear or cosine.")
    return np.minimum(betas, 0.999)


def _create_transitions(path: np.ndarray) -> Schedule:
    return np.stack([path[:-1], path[1:]], axis=1).astype(np.int32)


def descending(timesteps: int, steps: int, *, depth: float = 1.0) -> Schedule:
    """Returns exactly `steps` evenly spaced transitions, from timestep `depth * timesteps - 1` to the clean image.

    Args:
        timesteps: The prior's number of timesteps.
        steps: The number of timesteps to visit.
        depth: The fraction of the timesteps to cover, from 0 to 1.

    Returns:
        A row `(t, t_next)` for each transition.

    Example:
        >>> removal.descending(1001, 3).tolist()
        [[1000, 500], [500, 0], [0, -1]]
    """
    available_count = round(depth * timesteps)
    if not 1 <= steps <= available_count:
        raise SiltError(f"steps={steps} does not fit in {available_count} timesteps. Pass 1 to {available_count}.")
    return _create_transitions(np.append(np.rint(np.linspace(available_count - 1, 0, steps)), -1))


def inverted(schedule: Schedule) -> Schedule:
    """Returns the reverse of `schedule`, from the clean image to its noisiest timestep.

    Args:
        schedule: A result of `descending`.

    Returns:
        The reversed transitions, in reverse order.

    Example:
        >>> removal.inverted(removal.descending(1001, 3)).tolist()
        [[-1, 0], [0, 500], [500, 1000]]
    """
    return schedule[::-1, ::-1]


def with_jumps(schedule: Schedule, *, length: int = 10, repeats: int = 10) -> Schedule:
    """Adds RePaint's resampling (Lugmayr et al. 2022): each segment of `length` steps is denoised `repeats` times.

    A jump back is one row with `t_next > t`, as `length` small additions of noise equal one large one.

    Args:
        schedule: A result of `descending`.
        length: The number of steps in a segment.
        repeats: The number of passes over each segment. 1 adds no jumps.

    Returns:
        The schedule with jumps.

    Example:
        >>> removal.with_jumps(removal.descending(2, 2), length=1, repeats=2).tolist()
        [[1, 0], [0, 1], [1, 0], [0, -1]]
    """
    ascending_timesteps = schedule[::-1, 0]
    path = []
    for index in reversed(range(len(ascending_timesteps))):
        path.append(ascending_timesteps[index])
        if index % length == 0 and index + length < len(ascending_timesteps):
            path += list(ascending_timesteps[index : index + length + 1][::-1]) * (repeats - 1)
    return _create_transitions(np.append(path, -1))
