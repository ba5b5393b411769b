"""How reports name the place of a model's ops."""

import pytest

from fusionlab.formatting import format_share
from fusionlab.ir.places import Place, describe, format_lines

BART = "transformers/models/bart/modeling_bart.py"


def at(line, module=None, kind=None, file=BART):
    return Place(line, file=file, module=module, module_type=kind)


NORM = at(110, "encoder.layers.0.final_layer_norm", "LayerNorm")
LAYER = at(108, "encoder.layers.0", "BartEncoderLayer")


@pytest.mark.parametrize(
    ("ops", "text"),
    [
        ([NORM, NORM], "LayerNorm in `encoder.layers.0`, `modeling_bart.py:110`"),
        ([LAYER], "BartEncoderLayer `encoder.layers.0`, `modeling_bart.py:108`"),
        ([at(5, "", "Net", "case.py"), at(7, "", "Net", "case.py")], "Net, lines 5 and 7"),
        ([at(5, file="case.py")], "line 5"),
        ([at(None, file=None)], ""),
    ],
)
def test_a_place_is_a_module_with_its_lines(ops, text):
    assert describe(ops, "cases/case.py") == text


def test_the_module_with_most_ops_stands_for_the_others():
    assert describe([LAYER, NORM, NORM], most=1).startswith("LayerNorm in")
    assert describe([LAYER, NORM, NORM], most=1).endswith("; and 1 more")


def test_lines_of_different_files_are_kept_apart():
    ops = [at(3), at(4), at(5), at(4, file="lib/util.py"), at(9, file=None)]
    assert format_lines(ops) == "modeling_bart.py:3–5, util.py:4 and line 9"
    assert format_lines([at(1, file="a/x.py"), at(2, file="b/x.py")]) == "a/x.py:1 and b/x.py:2"


@pytest.mark.parametrize(
    ("share", "text"), [(0.00031, "~0.031%"), (0.0069, "~0.69%"), (0.033, "~3.3%"), (0.81, "~81%")]
)
def test_a_share_of_the_step_is_given_however_small(share, text):
    assert format_share(share, is_estimate=True) == text
