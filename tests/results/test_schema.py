import pyarrow.parquet as pq

from kernelsweep.results.reader import FILE_COLUMNS
from kernelsweep.results.schema import COLUMNS


def test_derived_types_equal_those_of_stored_results(request):
    stored = pq.read_schema(request.path.parent / "stored/format1/results.parquet")
    stored_types = {field.name: field.type for field in stored if field.name in COLUMNS}
    assert set(stored.names) - set(stored_types) == {"n", "BLOCK"}
    assert stored_types == {name: COLUMNS[name].type for name in stored_types}


def test_file_columns_are_complete():
    assert list(FILE_COLUMNS) == [name for name in COLUMNS if name.endswith("_file")]
