import pickle

import numpy as np
import xarray as xr

import gpubatch
from gpubatch.cluster import feeding, session
from tests.helpers import assert_to_rounding, job_for, load


def test_each_block_is_one_small_task_and_no_data_meets_the_scheduler(tmp_path, rng, monkeypatch):
    values, field = rng.random((40, 30, 30)), rng.uniform(0, 29, (200, 200))
    source = xr.Dataset({"v": (("t", "y", "x"), values), "field": (("j", "i"), field)})
    seen = {"waves": [], "held": []}

    def watched(client, waves, size, workers):
        scheduler = client.cluster.scheduler
        seen["plugins"] = sum(map(len, scheduler.worker_plugins.values()))

        recorded = (seen["waves"].append(wave) or wave for wave in waves)
        for done in feeding.run_waves(client, recorded, size, workers):
            seen["held"].append(len(scheduler.tasks))
            yield done
        seen["tasks"] = sum(p.state_counts["processing"] for p in scheduler.task_prefixes.values())

    monkeypatch.setattr(session, "run_waves", watched)
    monkeypatch.setattr(session, "wave_size", lambda threads: 4)
    axes = {"y": {"to": "field"}, "x": {"to": "field"}}
    job = job_for(tmp_path, source, axes, output={"chunks": {"t": 1}}, cluster={"threads": 40})
    summary = gpubatch.run(job)

    assert summary["blocks"]["total"] == seen["tasks"] == 40
    assert max(seen["held"]) < 20
    assert seen["plugins"] < field.nbytes / 10
    for wave in seen["waves"]:
        assert set(wave.graph) == set(wave.keys)
        assert all(len(pickle.dumps(task)) < 4000 for task in wave.graph.values())
    assert_to_rounding(load(summary["output"]).v.values, gpubatch.approx2(values, field, field))
    assert np.isfinite(load(summary["output"]).v).all()
