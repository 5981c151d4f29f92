import pytest
from etils import epath

from silt_jax import SiltError
from silt_jax.report import changes

ROW = {"id": "007", "shadow": 1.5, "added": 0.25, "removed": 0, "changed": 2, "doubt": 3, "edge_contrast": None}


@pytest.fixture
def table_path(tmp_path):
    changes.write_round(path := epath.Path(tmp_path / "changes.csv"), 1, [ROW])
    return path


def test_spreadsheet_edits_do_not_affect_later_rounds(table_path):
    table_path.write_text("id;round;shadow\r\n7;1;1,5\r\n")
    changes.write_round(table_path, 2, [ROW | {"id": "=1+1"}])
    assert changes.read_round(table_path, 1) == [ROW | {"round": 1}]
    assert table_path.read_text().splitlines()[1:] == [
        "007,1,1.5000,0.2500,0.0000,2.0000,3.0000,",
        "'=1+1,2,1.5000,0.2500,0.0000,2.0000,3.0000,",
    ]


def test_visible_table_is_parsed_if_hidden_copy_is_missing(table_path):
    (table_path.parent / ".changes.csv").unlink()
    table_path.write_text("\ufeff" + table_path.read_text().replace(",", ";").replace(".", ",") + ";;;;;;;\r\n")
    assert changes.read_round(table_path, 1) == [ROW | {"round": 1}]
    table_path.write_text("id,round\n007,1\n")
    with pytest.raises(SiltError, match=r"changes\.csv: cannot be parsed"):
        changes.read_round(table_path, 1)
