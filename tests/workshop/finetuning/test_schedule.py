import pytest

from puna.options.training import TrainingOptions
from puna.workshop.finetuning.schedule import Schedule


def test_each_epoch_has_every_example_once_in_a_new_order():
    schedule = Schedule(list(range(9)), TrainingOptions(epochs=2))
    batches = [schedule.batch(step) for step in range(schedule.steps)]
    assert list(map(len, batches)) == [3] * 6
    for epoch in (batches[:3], batches[3:]):
        assert sorted(each for batch in epoch for each in batch) == list(range(9))
    assert batches[:3] != batches[3:]


@pytest.mark.parametrize(
    ("shape", "falling"),
    [("constant", [1, 1, 1]), ("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25])],
)
def test_the_rate_rises_and_falls(shape, falling):
    schedule = Schedule([0], TrainingOptions(epochs=5, warmup=0.4, learning_rate=1, schedule=shape))
    assert list(map(schedule.rate, range(5))) == pytest.approx([0.5, 1, *falling])
