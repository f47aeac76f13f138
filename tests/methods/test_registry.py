"""Methods from installed packages, options that are lists, and the versions of the built-in methods."""

import sys
from importlib.util import spec_from_file_location

import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st
from support import plan_of, run_here, tiny_sweep

from lethe_ray import InputError, load_results, methods
from lethe_ray.config.space import Space
from lethe_ray.methods import toolkit
from lethe_ray.methods.registry import BUILT_IN
from lethe_ray.options import Options
from lethe_ray.tuning.study import Study

ZERO = """
from lethe_ray.methods import OneShotMethod


class Zero(OneShotMethod):
    tensors: list[str] = ["head.bias"]

    def unlearn(self, model, forget, retain, context):
        for name in self.tensors:
            model.network.get_parameter(name).data.zero_()
"""
ONE_SEED = "seeds.final=[]"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as pip does."""
    site = tmp_path / "site-packages"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(package, name):
        for folder in (package, f"{package}-1.0.dist-info"):
            (site / folder).mkdir()
        (site / package / "__init__.py").write_text(ZERO)
        (site / folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (site / folder / "entry_points.txt").write_text(f"[lethe_ray.methods]\n{name} = {package}:Zero\n")
        return site / package

    return install


def test_an_installed_package_adds_a_method_whose_list_options_are_searched_resumed_and_repeated(install, tmp_path):
    install("zeroing", "zero")
    entry = "methods={zero: {tensors: {values: [[head.bias], [norm.bias, cls_token]]}}}"
    sweep = tiny_sweep(tmp_path, ONE_SEED, entry, "methods.fixed={type: zero, tensors: [norm.bias]}")
    run_here(sweep)
    rows = load_results(tmp_path / "tiny").trials.dropna(subset="trial")
    assert sorted(rows["params/tensors"]) == ['["head.bias"]', '["norm.bias", "cls_token"]', '["norm.bias"]']
    weights = safetensors.torch.load_file(tmp_path / "tiny/best/fixed/model.safetensors")
    assert (bool(weights["norm.bias"].any()), bool(weights["head.bias"].any())) == (False, True)
    assert run_here(sweep)[1] == []
    with pytest.raises(InputError, match="To search these values, write"):
        plan_of(tiny_sweep(tmp_path, "methods={zero: {tensors: [[head.bias], [norm.bias]]}}"))
    (repeat,) = plan_of(tmp_path / "tiny/best/fixed/sweep.yaml").method_specs
    assert (repeat.type.name, repeat.space.fixed) == ("zero", {"tensors": ["norm.bias"]})


def test_the_exported_copy_of_an_installed_module_is_not_taken_for_a_clash(install, tmp_path):
    install("zeroing", "zero")
    run_here(tiny_sweep(tmp_path, ONE_SEED, "methods={zero: {type: 'zeroing:Zero'}}"))
    assert plan_of(tmp_path / "tiny/best/zero/sweep.yaml").method_specs[0].type.name == "zeroing:Zero"


def test_an_editable_install_with_an_import_hook_is_found(install, tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    source = install("hooked", "zero").rename(tmp_path / "source/hooked")

    class Hook:
        def find_spec(self, name, path=None, target=None):
            return spec_from_file_location(name, source / "__init__.py") if name == "hooked" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Hook()])
    assert plan_of(tiny_sweep(tmp_path, "methods={zero: {}}")).method_specs[0].type.files == {
        "hooked/__init__.py": ZERO.encode()
    }


def test_a_name_is_suggested_cannot_be_claimed_twice_and_never_hides_a_built_in(install):
    for package, name in (("first", "zero"), ("second", "zero"), ("third", "ft")):
        install(package, name)
    assert plan_of(tiny_sweep("unused", "methods={ft: {}}")).method_specs[0].type.key == "ft"
    for name, words in (("zeros", "Did you mean 'zero'"), ("zero", "Write one of: first:Zero, second:Zero")):
        with pytest.raises(InputError, match=words):
            plan_of(tiny_sweep("unused", f"methods={{{name}: {{}}}}"))


class Sized(Options):
    sizes: list[int] = [1]


@given(st.lists(st.lists(st.integers(0, 3), max_size=2), min_size=1, max_size=5, unique_by=tuple))
def test_a_study_proposes_each_listed_list_once(choices):
    study = Study(Space.parse(Sized, {"sizes": {"values": choices}}), "tpe", 9, {"avg_gap": "min"}, {}, seed=0)
    assert sorted(point["sizes"] for point in iter(study.ask, None)) == sorted(choices)


def test_a_new_version_of_a_built_in_method_sets_its_records_aside_and_no_others(tmp_path, monkeypatch):
    sweep = tiny_sweep(tmp_path, ONE_SEED, "methods={ft: {epochs: 1}, ga: {epochs: 1}}")
    run_here(sweep)
    with monkeypatch.context() as patch:
        patch.setitem(BUILT_IN, "ft", (BUILT_IN["ft"][0], 2))
        session, jobs = run_here(sweep)
    assert ([job.title for job in jobs], len(session.history.set_aside)) == (["ft #1, search seed 0"], 1)
    assert run_here(sweep)[1] == []


def test_the_public_names_are_the_real_classes_and_functions():
    released = "Batch ByEpoch Classifier Context ContinualMethod Count ImageBatch ImageSet Learner Mixture NonNegative "
    released += (
        "OneShotContext OneShotMethod Positive Recipe ReplayMethod Setting Share check_method fit fit_images predict"
    )
    assert methods.__all__ == released.split()
    for name in methods.__all__:
        assert getattr(methods, name) is getattr(toolkit, name, vars(methods).get(name))
