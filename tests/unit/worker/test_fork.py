"""What a fork sends to the command, which can import nothing of a toolchain's or of a user's."""

import enum
import pickle
from collections import namedtuple

import pytest

from fusionlab.results.answers import Failure
from fusionlab.worker import fork


def test_a_subclass_of_a_plain_type_arrives_as_that_type():
    class Mode(str, enum.Enum):
        FAST = "fast"

    class Axis(enum.IntEnum):
        LAST = -1

    size = namedtuple("Size", "rows columns")(2, Axis.LAST)
    arrived = pickle.loads(fork.pickled({"mode": Mode.FAST, "size": size, "keepdim": True}))
    assert repr(arrived) == "{'mode': 'fast', 'size': (2, -1), 'keepdim': True}"


@pytest.mark.parametrize("answer", [Failure("error", "no", 3), (float("-inf"), 1j), None])
def test_an_answer_arrives_whole(answer):
    assert pickle.loads(fork.pickled(answer)) == answer


def test_any_other_foreign_type_is_refused_before_it_is_sent():
    with pytest.raises(TypeError, match="a MarkDecorator cannot be sent back"):
        fork.pickled({"schedulers": [pytest.mark.skip]})
