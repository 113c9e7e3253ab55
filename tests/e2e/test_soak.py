import pytest
import soak
from harness import TINY
from soak_client import Errand, Exchange, Ledger, SoakFailure


def test_thirty_seconds_of_mixed_clients_lose_nothing():
    soak.soak(str(TINY), clients=200, seconds=30, memory="128MiB", seed=0)


def test_the_audit_sees_a_leak_and_a_broken_budget():
    flat = [50 * soak.MIB] * 100
    soak.audit_memory(flat, peak=60 * soak.MIB, budget=64 * soak.MIB)
    with pytest.raises(SoakFailure, match="passed the budget"):
        soak.audit_memory(flat, peak=65 * soak.MIB, budget=64 * soak.MIB)
    with pytest.raises(SoakFailure, match="still grew"):
        soak.audit_memory([step * soak.MIB // 4 for step in range(100)], peak=0, budget=1)


@pytest.mark.parametrize(("reasons", "complaint"), [([None], "no finish reason"), (["length"] * 2, "went on after")])
def test_the_client_sees_a_choice_that_does_not_end_once(reasons, complaint):
    chunks = [{"id": "a", "choices": [{"index": 0, "text": "", "finish_reason": reason}]} for reason in reasons]
    with pytest.raises(SoakFailure, match=complaint):
        Exchange(0, Errand({"n": 1}), Ledger()).judge(chunks)
