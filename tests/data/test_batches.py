import numpy as np

from silt_jax.data.batches import Sampler


def test_each_epoch_covers_all_examples_in_a_new_order():
    sampler = Sampler(size=10, batch_size=4, seed=0)
    first, second = (np.concatenate([sampler.get_indices(step) for step in steps]) for steps in (range(3), range(3, 6)))
    assert set(first) == set(second) == set(range(10)) and list(first) != list(second)
