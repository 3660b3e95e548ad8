from gpubatch.timing.statistic import Statistic


def test_an_empty_one_is_all_zero():
    assert set(Statistic().as_dict().values()) == {0}


def test_merging_equals_adding():
    first, second, both = Statistic(), Statistic(), Statistic()
    for part, seconds, nbytes in [(first, 3, 30), (first, 1, 1000), (second, 4, 10)]:
        part.add(seconds, nbytes)
        both.add(seconds, nbytes)
    first.merge(second)
    first.merge(Statistic())
    assert first == both == Statistic(count=3, total=8, min=1, max=4, bytes=1040)
    assert (both.mean, both.bandwidth) == (8 / 3, 130)
