import struct
import zlib

import pytest

from dashboard.rollouts.tokens import VERSION, pack, unpack
from rankwise.errors import StorageError
from tests.tokens import tokens_of

TURN = ((5, 6), (7, 8), (-0.5, -1), (0.25, 2), ("a", "é"))
ONE_SEGMENT = tokens_of(TURN)


def test_a_blob_of_the_first_format_opens_as_one_segment():
    blob = (
        "789c636460606001622624cc0ac46c40cc0ec41c5031901a20d8cfc0d000c27640b643b452a2928e82524ca98141aaa5522c006c9f06e4"
    )
    assert unpack(bytes.fromhex(blob)) == ONE_SEGMENT


def test_forks_are_stored():
    forked = tokens_of(TURN, ((5, 6), (9,), (-2,), (1,), ("b",)), ((5, 6, 7, 8), (3,), (-3,), (1,), ("c",)))
    assert len(forked.segments) == 2
    assert unpack(pack(forked)) == forked


def test_a_blob_of_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(StorageError, match="Upgrade"):
        unpack(zlib.compress(struct.pack("<I", VERSION + 1)))
