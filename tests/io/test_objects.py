import threading
import time

import pytest

from gpubatch.io.objects import in_threads


def test_no_work_outlives_a_failure():
    together, ended = threading.Barrier(2), []

    def work(item):
        together.wait()
        if item == "fails":
            raise OSError(item)
        time.sleep(0.2)
        ended.append(item)

    with pytest.raises(OSError, match="fails"):
        list(in_threads(work, ["fails", "is slow"]))
    assert ended == ["is slow"]
