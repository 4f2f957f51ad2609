"""The shape of the tree of steps."""

import random

from fastreport import steps


def test_the_root_sums_each_input_once() -> None:
    chance = random.Random(1)
    for _ in range(200):
        sizes = chance.choices([0, 5000, 1 << 30], [chance.random(), chance.random(), 0.05], k=chance.randrange(1, 600))
        sums: dict[int, list[int]] = {}
        for step in steps.plan(sizes, chance.randrange(40)):
            assert step.part not in sums
            assert len(step.parts) <= steps.FAN_IN and len(step.inputs) <= steps.MOST_INPUTS
            assert sum(sizes[index] >= steps.MOST_BYTES for index in step.inputs) <= 1
            sums[step.part] = [*step.inputs, *(index for part in step.parts for index in sums.pop(part))]
        assert sums == {steps.ROOT: list(range(len(sizes)))}
