import numpy as np
import pytest
import xarray as xr

from kernelsweep.analysis.dataset import build_dataset, open_dataset, write_dataset
from support.result_factory import derive_against_fp32, make_row, make_study, write_results_directory


def test_selection_by_label_with_units(tmp_path):
    write_results_directory(tmp_path, make_study(80, noise=0))
    dataset = open_dataset(tmp_path)
    assert dataset.sel(kernel="kernel1", precision="fp64", n=4**9, BLOCK=256).speedup.item() == pytest.approx(
        0.5
    )
    assert dataset.sel(kernel="kernel1", precision=["fp16", "fp32"]).time_s.size == 20
    assert dataset.time_s.sel(kernel="kernel0").unstack().sizes["n"] == 5
    assert dataset.time_s.attrs["units"] == "s"


def test_kernels_with_different_axes_do_not_form_a_product():
    rows = [make_row(kernel=f"k{k}", params={f"axis{k}": value}) for k in range(12) for value in range(10)]
    dataset = build_dataset(derive_against_fp32(rows))
    assert dataset.time_s.size == 120
    assert dataset.sel(kernel="k3", axis3=7).id.item() == rows[37]["id"]
    assert dataset.id.sel(kernel="k3").unstack().squeeze().sel(axis3=7).item() == rows[37]["id"]


def test_variants_with_the_same_labels_are_all_kept():
    rows = [make_row("fp16", time, id=name, keep=[name]) for name, time in (("a", 1.0), ("b", 2.0))]
    assert build_dataset(rows).sel(trial=1).keep.item() == "b"


def test_the_file_opens_in_plain_xarray_with_the_same_content(tmp_path):
    failed = make_row("fp16", None, status="compile_error", message="é\0!", defines={"T": "int", "case": 2})
    rows = derive_against_fp32([make_row(kernel="naïve/1"), failed, make_row(defines={"T": 4})])
    write_dataset(tmp_path / "dataset.nc", rows)
    expected = build_dataset(rows)
    with xr.open_dataset(tmp_path / "dataset.nc") as stored:
        assert dict(stored.sizes) == dict(expected.sizes)
        assert set(stored.coords) == set(expected.coords)
        for name in (*expected.data_vars, "kernel", "T", "n", "precision"):
            np.testing.assert_array_equal(stored[name].values, expected[name].values)
        assert stored.time_s.attrs["units"] == "s"
        assert "é!" in stored.message.values


@pytest.mark.parametrize(
    "derive",
    [
        lambda dataset: dataset,
        lambda dataset: dataset.sel(kernel="a"),
        lambda dataset: dataset.time_s.where(dataset.status == "ok").min("flags"),
        lambda dataset: dataset.time_s.isel(case=1),
    ],
    ids=["whole", "selection", "array", "scalar_case"],
)
@pytest.mark.slow
def test_to_netcdf_round_trips(derive, tmp_path):
    rows = [make_row(kernel="a", params={"n": n}, defines={"T": "int"}) for n in (1, 2)]
    write_results_directory(tmp_path, derive_against_fp32([*rows, make_row(kernel="b", params={"m": 3})]))
    expected = derive(open_dataset(tmp_path))
    expected.to_netcdf(tmp_path / "saved.nc")
    load = xr.load_dataset if isinstance(expected, xr.Dataset) else xr.load_dataarray
    xr.testing.assert_equal(load(tmp_path / "saved.nc"), expected.drop_indexes(list(expected.xindexes)))


def test_case_labels_select_their_case():
    rows = [make_row("fp32", 1 / n, kernel="a", params={"n": n}) for n in (1, 2)]
    dataset = build_dataset(derive_against_fp32([*rows, make_row("fp32", 3.0, kernel="b", params={"m": 3})]))
    assert list(dataset.case.values) == ["kernel=a n=1", "kernel=a n=2", "kernel=b m=3"]
    assert dataset.sel(case=dataset.time_s.squeeze(drop=True).idxmin("case")).n.item() == 2
    assert dataset.sel(case=dataset.case[1:]).sel(kernel="b").time_s.item() == 3.0
    assert dataset.sel(case="a").time_s.size == 2
