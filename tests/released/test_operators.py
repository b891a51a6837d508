"""Every released operator gives the released bytes, in the released layout."""

import qkern
from released import recorded
from released.operator_calls import operator_results


def test_on_this_cpus_target():
    assert operator_results() == recorded("operators")


def test_in_plain_c():
    with qkern.target("portable"):
        assert operator_results() == recorded("operators")


def test_no_operator_is_left_out():
    names = {name for name in recorded("python")["qkern"] if "." not in name}
    called = {name.split()[0] for name in recorded("operators")}
    assert names - called == {"TargetError", "set_num_threads", "target", "targets"}
