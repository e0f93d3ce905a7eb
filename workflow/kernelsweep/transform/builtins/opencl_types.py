"""The declarations of OpenCL C's types and constants."""

import re

from kernelsweep.transform.builtins.constants import OPENCL_CONSTANTS

_SCALAR_SIZES = {
    "char": 1, "uchar": 1, "short": 2, "ushort": 2, "int": 4, "uint": 4, "long": 8, "ulong": 8,
    "half": 2, "float": 4, "double": 8,
}  # fmt: skip
_STORED_LANE_COUNTS = {"": 1, "2": 2, "3": 4, "4": 4, "8": 8, "16": 16}
_TYPE_SIZES = {
    scalar + suffix: size * lane_count
    for scalar, size in _SCALAR_SIZES.items()
    for suffix, lane_count in _STORED_LANE_COUNTS.items()
}
TYPE_NAME = re.compile(r"\b[a-z]+\d+\b")
"""Matches the type names in a declaration that may need a declaration themselves."""
ATOMIC_TYPES = frozenset(
    f"atomic_{name}" for name in ("int", "uint", "long", "ulong", "intptr_t", "uintptr_t")
)
BASE_DECLARATIONS = """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef unsigned char uchar; typedef unsigned short ushort;
typedef unsigned int uint; typedef unsigned long ulong;
typedef ulong size_t, uintptr_t; typedef long ptrdiff_t, intptr_t; typedef uint cl_mem_fence_flags;
int printf(__constant const char*, ...);
#define NULL 0
#define __opencl_c_named_address_space_builtins 1
#define __opencl_c_images 1
#define __opencl_c_work_group_collective_functions 1
#define __opencl_subgroup_builtins 1
#define cl_khr_3d_image_writes 1
"""
MEMORY_MODEL = """
typedef enum memory_order { memory_order_relaxed, memory_order_acquire, memory_order_release,
    memory_order_acq_rel, memory_order_seq_cst } memory_order;
typedef enum memory_scope { memory_scope_work_item, memory_scope_work_group, memory_scope_device,
    memory_scope_all_svm_devices, memory_scope_sub_group } memory_scope;
#define __opencl_c_atomic_order_seq_cst 1
#define __opencl_c_atomic_scope_device 1
"""


def list_types_of_equal_size(type_name: str) -> list[str]:
    """Return the scalar and vector types with the size of `type_name`; none if it is not such a type."""
    return [name for name, size in _TYPE_SIZES.items() if size == _TYPE_SIZES.get(type_name)]


def declare_name(name: str) -> list[str]:
    """Return the declarations of the type or constant `name`; none for any other name."""
    if name in _TYPE_SIZES and name not in _SCALAR_SIZES:
        scalar = name.rstrip("0123456789")
        return [f"typedef {scalar} {name} __attribute__((ext_vector_type({name.removeprefix(scalar)})));"]
    if name in OPENCL_CONSTANTS:
        type_name, value = OPENCL_CONSTANTS[name]
        return [f"__constant {type_name} {name} = {value};"]
    if name.startswith(("memory_order", "memory_scope")):
        return [MEMORY_MODEL]
    if name.startswith("CLK_"):
        return [f"enum {{ {name} = {2 if 'GLOBAL' in name else 1} }};"]
    return []
