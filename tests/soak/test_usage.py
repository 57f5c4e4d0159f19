import pytest

from tests.soak.usage import MB, Usage, judge


@pytest.mark.parametrize(
    ("usage_at", "problems"),
    [
        (lambda step: Usage(min(step, 20) * 5 * MB, 30), []),
        (lambda step: Usage(100 * MB + step * MB // 4, 30), ["memory grew"]),
        (lambda step: Usage(100 * MB, 30 + step // 5), ["descriptors grew"]),
        (lambda step: Usage((300 if step == 3 else 100) * MB, 30), ["memory went over the budget"]),
    ],
)
def test_the_soak_tells_warming_up_from_a_leak(usage_at, problems):
    assert judge([usage_at(step) for step in range(100)], in_flight_bytes=MB, max_handles=16)[2] == problems
