import json
from pathlib import Path

import pytest

from tests.integration.simulation.mutations import MUTATIONS
from tests.integration.simulation.world import simulate

# The seed that caught each mutation soonest, which is tried first. `make soak ARGS=--mutations` renews the list.
QUICKEST = json.loads(Path(__file__).with_name("quickest_seeds.json").read_text())


@pytest.mark.parametrize("seed", range(12))
def test_promises_hold_under_faults(seed):
    result = simulate(seed)
    assert result.broken == []
    assert result.occurrences > 20
    assert result.executions > 20


@pytest.mark.parametrize("guard", MUTATIONS)
def test_simulation_notices_when_a_guard_is_removed(guard):
    mutation = MUTATIONS[guard]
    with mutation.apply():
        assert any(simulate(seed, mutation.weather).broken for seed in (QUICKEST.get(guard, 0), *range(30)))
