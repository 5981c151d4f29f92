from silt_jax.images.pairing import Pairing, match_identities


def test_both_unmatched_sides_are_returned():
    actual = match_identities({"a", "b", "c"}, ["a_mask", "a_mask_overlay", "b", "b_mask", "d"])
    assert actual == Pairing({"a": "a_mask"}, {"b": ["b", "b_mask"], "c": []}, ["b", "d"])


def test_leading_directories_are_ignored_only_where_one_pair_results():
    identities, candidates = {"a", "day/a", "day/b", "day/c", "night/c", "day/d"}, ["a", "0a1b2c3d-b", "c", "night/d"]
    assert match_identities(identities, candidates).matches == {"a": "a"}
    actual = match_identities(identities, candidates, ignore_leading_directories=True)
    assert (actual.matches, actual.unused) == ({"a": "a", "day/b": "0a1b2c3d-b"}, ["c", "night/d"])
