import pytest

from zluda_trace.tracer.kernel_glob import selects

SCALE = "_ZN2ns5scaleIfEEvPT_"  # void ns::scale<float>(float*)


@pytest.mark.parametrize("glob", [None, "*", SCALE, "scale", "ns::scale", "sc*", "void ns::scale<float>"])
def test_a_kernel_is_selected_by_any_form_of_its_name(glob):
    assert selects(glob, SCALE)


@pytest.mark.parametrize("glob", ["", "ns", "Scale", "float"])
def test_but_not_by_a_part_of_it(glob):
    assert not selects(glob, SCALE)


@pytest.mark.parametrize("glob", ["void f<A<int> >(int, int)", "void f<A<int>>(int,int)", "*<int> >(*"])
def test_spaces_are_spelled_as_any_demangler_does(glob):
    assert selects(glob, "_Z1fI1AIiEEvii")


def test_only_a_library_function_loses_its_suffix():
    assert selects("cublasSgemm", "cublasSgemm_v2")
    assert selects("cublasSgemm_v2", "cublasSgemm_v2")
    assert not selects("cumsum", "cumsum_v2")
