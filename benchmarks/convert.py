"""
How long a conversion takes in a warm process, and whether that grows in line with the source.

    python benchmarks/convert.py [--repeats 5]
"""

import argparse
import itertools
import statistics
import time

from kernelsweep.core.flags import Language
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest

TARGET_S = 0.5
SIZES = (20, 1000, 10_000)
HEAD = "typedef float real;\n#define SQUARE(v) ((v) * (v))\n"
UNIT = """\
// Part {n}: a helper, and a kernel that reduces its results.
{device}real shape_{n}(real v, float gain)
{{
    float bent = v > 0.5f ? sqrt(v) : SQUARE(v) * 2.0;
    return fma(bent, gain, 0.125f) / (1.0f + fabs(v));
}}

{kernel} part_{n}(int n, float gain, {memory}const real *x, {memory}const float4 *w, {memory}float *out)
{{
    int i = {index};
    float sum = 0.0f, largest = x[i];
    for (int j = i; j < n; j += 64) {{
        float4 weight = w[j];
        real v = shape_{n}(x[j] - weight.x, gain);
        sum += v * weight.y + weight.z;
        largest = fmax(largest, v);
    }}
    out[i] = sum / n - largest * 0.25f;
}}

"""
KEYWORDS: dict[Language, dict[str, str]] = {
    "opencl": {"device": "", "kernel": "kernel void", "memory": "global ", "index": "get_global_id(0)"},
    "cuda": {"device": "__device__ ", "kernel": "__global__ void", "memory": "", "index": "threadIdx.x"},
}
_unique_ids = itertools.count()


def time_conversion(language: Language, lines: int, precision: str) -> float:
    """CPU time for one conversion of a text that no cache has seen."""
    parts = (UNIT.format(n=n, **KEYWORDS[language]) for n in range(lines // UNIT.count("\n")))
    sources = Sources.from_text(f"// {next(_unique_ids)}\n{HEAD}{''.join(parts)}", language)
    start = time.process_time()
    pipeline.convert(ConversionRequest(sources, PRECISIONS[precision]))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    time_conversion("cuda", 20, "fp16")
    # Small sources first, so that none pays for freeing a large one.
    times = {
        (language, lines): statistics.median(time_conversion(language, lines, "fp16") for _ in range(repeats))
        for lines in SIZES
        for language in KEYWORDS
    }
    print("language  20 lines  1,000 lines  10,000 lines  ratio")
    for language in KEYWORDS:
        small, medium, large = (times[language, lines] for lines in SIZES)
        print(f"{language:8}  {small * 1e3:5.1f} ms  {medium:9.3f} s  {large:10.2f} s  {large / medium:5.1f}")
    slowest = max(times[language, 1000] for language in KEYWORDS)
    print(f"1,000 lines in {slowest:.2f} s at worst; the target is {TARGET_S} s.")
    raise SystemExit(slowest > TARGET_S)


if __name__ == "__main__":
    main()
