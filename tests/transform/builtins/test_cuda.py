import pytest

from kernelsweep.compilers import toolchain
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.pipeline import convert

pytestmark = pytest.mark.slow

GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void k(const float* x, float* y) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    float total = cg::reduce(warp, x[threadIdx.x], cg::plus<float>());
    if (warp.any(total > 0) && cg::coalesced_threads().thread_rank() == 0) y[warp.meta_group_rank()] = total;
}"""
LANE = """__global__ void k(const float* x, float* y) {
    unsigned lane;
    asm("mov.u32 %0, %laneid;" : "=r"(lane));
    y[threadIdx.x] = 2 * x[lane];
}"""
TENSOR = """#include <mma.h>
using namespace nvcuda;
__global__ void k(float* y) {
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::fill_fragment(c, 1.0f);
    wmma::store_matrix_sync(y, c, 16, wmma::mem_row_major);
}"""


def compile_and_get_scalar(text, precision):
    device = toolchain.find_target("sm_90")
    request = ConversionRequest(
        Sources.from_text(text, "cuda"),
        PRECISIONS[precision],
        capabilities=toolchain.get_capabilities(device),
    )
    conversion = convert(request)
    assert toolchain.compile_text(conversion.text, device, PRESETS["default"], {}, ["k"]).image
    return conversion.signatures["k"].parameters[0].layout.fields[0].scalar


@pytest.mark.parametrize("text", [GROUPS, LANE])
def test_groups_and_special_registers_convert_but_do_not_pack(text):
    assert [compile_and_get_scalar(text, precision) for precision in ("fp64", "fp16")] == [
        "float64",
        "float16",
    ]
    with pytest.raises(UnsupportedError, match="cannot pack"):
        compile_and_get_scalar(text, "fp16-packed")


def test_tensor_core_code_compiles_as_written_and_is_refused_conversion():
    assert compile_and_get_scalar(TENSOR, "original") == "float32"
    with pytest.raises(UnsupportedError, match=r"mma\.h"):
        compile_and_get_scalar(TENSOR, "fp16")
