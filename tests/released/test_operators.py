"""Every released operator gives the released bytes, in the released layout."""

import qkern
from released import recorded, second_calls
from released.operator_calls import operator_results


def test_on_this_cpus_target():
    assert operator_results() == recorded("operators")
    assert second_calls.operator_results() == recorded("second/operators")


def test_in_plain_c():
    with qkern.target("portable"):
        assert operator_results() == recorded("operators")
        assert second_calls.operator_results() == recorded("second/operators")


def test_no_operator_is_left_out():
    names = recorded("python")["qkern"] | recorded("second/python")["qkern"]
    called = {name.split()[0] for name in recorded("operators") | recorded("second/operators")}
    left = {name for name in names if "." not in name} - called
    assert left == {"Model", "TargetError", "load", "set_num_threads", "target", "targets"}
