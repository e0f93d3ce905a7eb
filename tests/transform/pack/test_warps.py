import numpy as np
import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.discovery import resolve_devices

SHUFFLES = """
KERNEL f(int n, const float *x, float *y) {
    int i = (Y * gridDim.x + GROUP) * SIZE + LX;
    float v = x[i], most = v;
    for (int offset = 16; offset > 0; offset /= 2) {
        v += __shfl_down_sync(0xffffffff, v, offset);
        most = fmaxf(most, __shfl_xor_sync(~0u, most, offset));
    }
    __syncwarp();
    v += __shfl_up_sync(0xffffffff, most + x[i], 3, 16) + __shfl_sync(0xffffffff, x[i], (i * 7) % 32);
    y[i] = v + __shfl_sync(0xffffffff, x[i], 1, 4);
}"""


@pytest.mark.parametrize("width", [2, 8, 16])
def test_packed_shuffles_match_original(
    device, width, build_comparison, build_covering_launch, generate_integers
):
    if device.language != "cuda":
        pytest.skip("shuffles need an NVIDIA GPU")
    comparison = build_comparison(device, SHUFFLES, width=width)
    for items, local in (((512, 1), (256, 1)), ((32, 8), (16, 4)), ((32, 16), (32, 1))):
        comparison.assert_equivalent(
            device, build_covering_launch(items, local), n=0, x=generate_integers(512), y=np.zeros(512)
        )


def test_constant_offset_emits_one_shuffle_per_lane(comparison_class):
    (target,) = resolve_devices(["sm_90"])
    packed = comparison_class(SHUFFLES, "cuda", compilation.query_capabilities(target)).packed
    assert compilation.build_binary(packed.text, target, ["f"])
    calls = [line for line in packed.text.splitlines() if "= kp_shuffle(" in line]
    assert [line.endswith("true);") for line in calls[:5]] == [True, True, True, False, True]
