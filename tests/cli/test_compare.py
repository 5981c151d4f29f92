import json

from helpers import load_image


def write_run(directory, encoder, test_errors, chosen_round, label_error):
    rounds = [{"round": n, "test": {"ber": ber, "silt_ber": ber + 1}} for n, ber in enumerate(test_errors, 1)]
    summary = {"format_version": 3, "encoder": encoder, "train_images": 40, "test_set": "holdout", "rounds": rounds}
    summary |= {"chosen_round": chosen_round, "test": rounds[chosen_round - 1]["test"], "original_labels": None}
    directory.mkdir()
    (directory / "summary.json").write_text(json.dumps(summary | {"labels": label_error and {"ber": label_error}}))
    return directory


def test_compare_tabulates_the_chosen_round_and_plots_every_round(silt, tmp_path, monkeypatch):
    curves = []
    monkeypatch.setattr("matplotlib.lines.Line2D.draw", lambda line, _: curves.append(line.get_xydata().tolist()))
    first = write_run(tmp_path / "first", "resnet18", [6.0, 4.256, 5.0], 2, 2.5)
    second = write_run(tmp_path / "a|$b^$", "pvt_v2_b0", [7.5], 1, None)
    output = silt("compare", first, second, "--plot", tmp_path / "ber.png")
    assert [[cell.strip() for cell in line[2:-2].split(" | ")] for line in output.splitlines()[2:4]] == [
        ["first", "resnet18", "40", "holdout", "2 of 3", "4.26", "5.26", "2.50"],
        [r"a\|$b^$", "pvt_v2_b0", "40", "holdout", "1 of 1", "7.50", "8.50", "n/a"],
    ]
    assert [[1, 6.0], [2, 4.256], [3, 5.0]] in curves and [[1, 7.5]] in curves
    assert load_image(tmp_path / "ber.png").std() > 0
