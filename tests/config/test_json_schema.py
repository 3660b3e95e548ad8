import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from gpubatch.config.json_schema import job_schema
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from tests.helpers import ROOT

SCHEMA = json.loads(json.dumps(job_schema(), allow_nan=False))
MINIMAL = {"input": "{path: a}", "output": "{path: b}", "axes": "{x: {to: [1]}}"}


class EditorLoader(yaml.BaseLoader):
    """Editors read YAML 1.2, which has no dates and no sexagesimal numbers, and where keys of a
    mapping become JSON's text."""

    def construct_mapping(self, node, deep=False):
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


EditorLoader.add_implicit_resolver(
    "!plain", re.compile(r"(-?\d+(\.\d+)?(e-?\d+)?|true|false)$"), None
)
EditorLoader.add_constructor("!plain", lambda _, node: json.loads(node.value))


def complaints(text):
    return [x.message for x in Draft7Validator(SCHEMA).iter_errors(yaml.load(text, EditorLoader))]


def completed(text, defaults=None):
    """Some of a job's keys, with the least that makes a job of them."""
    absent = [
        f"{key}: {x}"
        for key, x in (MINIMAL | (defaults or {})).items()
        if not re.search(f"(?m)^({key}{'|grid' * (key == 'axes')}):", text)
    ]
    return "\n".join([*absent, text])


def test_it_is_a_schema_that_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    sections = [SCHEMA, *SCHEMA["definitions"].values()]
    keys = [item for section in sections for item in section["properties"].items()]
    assert [key for key, rules in keys if not rules.get("description")] == []


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("workflows/*.yaml")]),
    ids=lambda x: x.name,
)
def test_shipped_jobs_are_valid(path):
    assert complaints(path.read_text()) == []


@pytest.mark.parametrize(
    "text",
    [
        "input: {path: a, variables: t, missing_value: none, select: {time: 2020-01-01}}",
        "output: {path: b, dtype: int16, zarr_format: 2, chunks: {time: 8}}",
        "axes: {0: {from: {start: 2020-01-01, step: 6h}, to: [2020-01-02 12:00]}}",
        "axes: {x: {from: {path: c}, to: y, period: none, off_grid: -1e3}}",
        "method: {t: cubic}\noff_grid: nan\nmissing: skip",
        "cluster: {kind: pbs, walltime: 12:00:00, account: 123, dashboard: 8787, setup: ls}",
    ],
)
def test_it_accepts_what_the_loader_does(tmp_path, text):
    (tmp_path / "job.yaml").write_text(completed(text))
    load_job(tmp_path / "job.yaml")
    assert complaints(completed(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "metod: linear",
        "method: bilinear",
        "method: {t: bicubic}",
        "off_grid: clip",
        "missing: ignore",
        "input: a.zarr",
        "output: {compressor: lz4}",
        "output: {path: b, dtype: float}",
        "output: {path: b, chunks: {time: 0}}",
        "axes: {}",
        "axes: {a: {to: x}, b: {to: x}, c: {to: x}, d: {to: x}}",
        "axes: {x: [1, 2]}",
        "axes: {x: {to: []}}",
        "axes: {x: {to: [one]}}",
        "axes: {x: {to: {start: 0, stop: 1}}}",
        "axes: {x: {to: {start: 0, stop: 1, step: 1, num: 2}}}",
        "axes: {x: {to: [1], nodes: [1]}}",
        "cluster: {workers: many}",
        "cluster: {memory: 4}",
        "cluster: {device: gpu}",
        "cluster: {kind: slurm, walltime: 02:00}",
    ],
)
def test_it_refuses_what_the_loader_does(tmp_path, text):
    (tmp_path / "job.yaml").write_text(completed(text))
    with pytest.raises(JobRefusedError):
        load_job(tmp_path / "job.yaml")
    assert complaints(completed(text))
