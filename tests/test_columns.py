"""Tables of columns, against plain lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sim.columns import ColumnBuilder, compact, distinct, group_rows, is_constant, look_up, take

INDICES = st.lists(st.integers(-1, 4), min_size=1)


@given(st.lists(st.lists(st.integers(0, 1))))
def test_a_builder_stores_nothing_until_values_differ(batches):
    builder = ColumnBuilder(np.dtype(np.int32))
    for batch in batches:
        builder.extend(np.array(batch, np.int32))
    values = [value for batch in batches for value in batch]
    assert builder.column().tolist() == values
    assert is_constant(builder.column()) == (len(set(values)) == 1)


@given(INDICES, st.data())
def test_a_compact_column_behaves_as_any_other(values, data):
    column = compact(np.array(values))
    mask = np.array(data.draw(st.lists(st.booleans(), min_size=len(values), max_size=len(values))))
    table = data.draw(st.lists(st.integers(0, 1), min_size=5, max_size=5))
    assert take(column, mask).tolist() == take(column, np.flatnonzero(mask)).tolist() == np.array(values)[mask].tolist()
    assert distinct(column) == sorted(set(values))
    assert look_up(table, column).tolist() == [table[index] for index in values]


@given(st.lists(st.tuples(st.integers(-1, 2), st.booleans(), *[st.sampled_from([-(2**40), 0, 2**40])] * 2), min_size=1))
def test_rows_are_grouped_in_order_of_their_keys(rows):
    for width in (1, 2, 4):
        keys = [row[:width] for row in rows]
        firsts, group = group_rows(*(compact(np.array(column)) for column in zip(*keys, strict=True)))
        assert firsts.tolist() == [keys.index(key) for key in sorted(set(keys))]
        assert group.tolist() == [sorted(set(keys)).index(key) for key in keys]
