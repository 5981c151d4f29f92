from silt_jax.detection.round_selection import has_tuning_improved, select_round


def test_round_selection_uses_validation_and_ignores_the_test_set():
    def create_rounds(validation):
        return [
            {
                "round": n + 1,
                "tuning": {"edge_contrast": contrast},
                "validation": ber and {"ber": ber},
                "test": {"ber": -n},
            }
            for n, (contrast, ber) in enumerate(zip([1.0, 1.2, 1.1], validation, strict=True))
        ]

    assert select_round(create_rounds([None] * 3))[0] == 2
    assert select_round(create_rounds([3, 4, 5]))[0] == 1


def test_tuning_improves_if_edge_contrast_or_edge_total_rises():
    def has_improved(contrast, total, added=4):
        originals = {
            "original_edge_contrast": 1,
            "original_edge_total": 100,
            "shadow": 20,
            "added": added,
            "removed": 0,
        }
        return has_tuning_improved({"edge_contrast": contrast, "edge_total": total, **originals})

    assert has_improved(1.2, 100) and has_improved(1, 120) and not has_improved(1.01, 101) and not has_improved(0.8, 90)
    assert not has_improved(1.2, 120, added=1)


def test_near_tie_selects_the_later_round():
    rounds = [
        {"round": n + 1, "tuning": {"edge_contrast": each}, "validation": None} for n, each in enumerate([1, 0.99, 0.9])
    ]
    assert select_round(rounds)[0] == 2


def test_rounds_that_err_on_the_consensus_are_never_selected():
    def select_by_consensus(*consensus_errors):
        shared = {"tuning": {"edge_contrast": 1}, "validation": None}
        rounds = [{"round": n, "consensus": {"ber": ber}, **shared} for n, ber in enumerate(consensus_errors, 1)]
        return select_round(rounds, {"round": 0, "validation": None})[0]

    assert [select_by_consensus(0.2, 0.4), select_by_consensus(0.2, 1.5), select_by_consensus(1.5, 3)] == [2, 1, 0]


def test_validation_may_select_the_starting_model():
    start, trained = ({"round": n, "validation": {"ber": ber}} for n, ber in enumerate([4.0, 4.5]))
    assert select_round([trained], start)[0] == 0


def test_tuning_needs_a_larger_change_if_the_masks_were_preferred_to_the_teacher():
    tuning = {"edge_total": 120, "original_edge_total": 100, "shadow": 20, "added": 2.5, "removed": 0}
    assert has_tuning_improved(tuning, {"is_preferred": True})
    assert not has_tuning_improved(tuning, {"is_preferred": False})
    assert has_tuning_improved(tuning | {"added": 4}, {"is_preferred": False})
