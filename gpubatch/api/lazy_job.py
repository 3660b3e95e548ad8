"""`open`: a job's result as a lazy Dataset."""

import xarray as xr

from gpubatch.arrays.regions import whole
from gpubatch.cluster.hardware import local_resources
from gpubatch.config.cluster_schema import Cluster
from gpubatch.config.loading import JobSource, load_job
from gpubatch.execution.array import result_array
from gpubatch.execution.plan import plan_fields
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.jobs.checks import check_allowed, check_grids_meet, check_some_on_grid
from gpubatch.jobs.prepare import output_attrs, read_contents


def open(job: JobSource) -> xr.Dataset:
    """Return what `run` would write, as Dask arrays, and write nothing.

    Parameters
    ----------
    job : path or dict
        A job file, or a dictionary of the same keys. Of its `cluster`, only `memory` and `threads`
        are used, to size the chunks. They are computed on the CPU, by the caller's scheduler.

    Returns
    -------
    xarray.Dataset
        Decoded as `xarray.open_zarr` decodes the output of `run`. Of an image, the finest level.

    Raises
    ------
    gpubatch.errors.JobRefusedError
        If the job is bad.
    """
    settings = load_job(job)
    # Levels share the names of their dimensions, so one Dataset cannot hold them.
    finest = settings.output.model_copy(update={"levels": 1})
    contents = read_contents(settings.model_copy(update={"output": finest}), JobInputs())
    sizes = {"memory": settings.cluster.memory, "threads": settings.cluster.threads}
    resources = local_resources(Cluster.model_validate({"device": "cpu"}).model_copy(update=sizes))
    check_some_on_grid(contents.fields[0])
    check_grids_meet(contents)
    variables = {}
    # A plan for each, so that computing one variable computes no other.
    for plan in plan_fields(
        contents.fields, settings.output, resources.limits, resources.threads, 1
    ):
        check_allowed(plan)
        variables[plan.field.name] = (plan.field.dims, result_array(plan)[0], plan.field.attrs)
    for x in contents.copied:
        variables[x.name] = (x.dims, x.data[whole(x.shape)], dict(x.attrs))
    return xr.decode_cf(xr.Dataset(variables, attrs=output_attrs(settings, contents)))
