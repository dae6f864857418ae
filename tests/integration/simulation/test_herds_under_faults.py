import pytest

from tests.integration.simulation.herds import HERDS
from tests.integration.simulation.world import World, installed


@pytest.mark.parametrize("seed", range(2))
def test_promises_and_the_cap_hold_while_herds_follow_each_other(seed):
    world = World(seed, HERDS)
    with installed(world, seed):
        result = world.run()

    assert result.broken == []
    assert world.herds.most_at_once > 1
