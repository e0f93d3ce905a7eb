"""The layout of `Request.observed`: value ranges, then comparison histograms, then output statistics."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from kernelsweep.transform.floats.comparisons import HISTOGRAM, find_discrete_comparisons
from kernelsweep.transform.floats.expression_graph import FloatDataflow
from kernelsweep.transform.floats.range_profile import RECORD, ProbeSite
from kernelsweep.transform.options import OutputStatistics


class RecordLayout(NamedTuple):
    histogram_offset: int
    size: int
    """The bytes that the probe writes. The host appends the output statistics."""


def get_record_layout(dataflow: FloatDataflow, sites: Sequence[tuple[ProbeSite, int]]) -> RecordLayout:
    offset = RECORD.size * max(len(sites), 1)
    return RecordLayout(offset, offset + HISTOGRAM.size * len(find_discrete_comparisons(dataflow)))


def encode_statistics(outputs: Sequence[OutputStatistics]) -> bytes:
    return json.dumps(outputs).encode()


def decode_statistics(data: bytes) -> list[OutputStatistics]:
    return [OutputStatistics(*fields) for fields in json.loads(data or "[]")]
