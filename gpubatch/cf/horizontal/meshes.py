"""Grids whose cells are lists of nodes: those of UGRID and of MPAS."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.regions import whole
from gpubatch.cf import geography, units
from gpubatch.cf.horizontal.located import Located, in_memory, lowest_of, read_degrees
from gpubatch.cf.horizontal.per_cell import Pair
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.grids.nodes import MeshNodes
from gpubatch.grids.unstructured import Unstructured

_MPAS_PLACES = ("Cell", "Vertex", "Edge")


def mesh_variables(dataset: Dataset) -> set[str]:
    """UGRID's topologies, and all that they name."""
    meshes = _topologies(dataset)
    named = (
        str(x)
        for mesh in meshes
        for key, x in mesh.attrs.items()
        if key.endswith(("_coordinates", "_connectivity"))
    )
    return {*(x.name for x in meshes), *" ".join(named).split()}


def locate_meshes(dataset: Dataset) -> list[Located]:
    """A grid for each of the places where a mesh may have data."""
    found = []
    for mesh in _topologies(dataset):
        node, edge, face = (
            _pair(mesh, f"{x}_coordinates", dataset) for x in ("node", "edge", "face")
        )
        faces = dataset.variables.get(str(mesh.attrs.get("face_node_connectivity")))
        if not (node and faces):
            found += [_of_points(x) for x in (node, edge) if x]
            continue
        dim = face[0].dims[0] if face else mesh.attrs.get("face_dimension", faces.dims[0])
        start = int(faces.attrs.get("start_index", 0))
        nodes, cells = (
            replace(x, uses=(*x.uses, mesh))
            for x in (_of_nodes(dim, node, faces, start), _of_faces(dim, face, node, faces, start))
        )
        found += [nodes, *([_of_points(edge)] if edge else []), cells]
    cell, vertex, edge = (_mpas_pair(dataset, place) for place in _MPAS_PLACES)
    if cell and vertex and (faces := dataset.variables.get("verticesOnCell")):
        counts = dataset.variables.get("nEdgesOnCell")
        found.append(_of_faces(cell[0].dims[0], cell, vertex, faces, 1, counts))
        cell = None
    return found + [_of_points(x) for x in (cell, vertex, edge) if x]


def _topologies(dataset: Dataset) -> list[Variable]:
    return [x for x in dataset.variables.values() if x.attrs.get("cf_role") == "mesh_topology"]


def _pair(mesh: Variable, key: str, dataset: Dataset) -> Pair | None:
    named = (dataset.variables.get(name) for name in str(mesh.attrs.get(key, "")).split())
    found = {geography.kind_of(x): x for x in named if x}
    east, north = found.get(geography.LONGITUDE), found.get(geography.LATITUDE)
    return (east, north) if east and north else None


def _mpas_pair(dataset: Dataset, place: str) -> Pair | None:
    """They are in radians, whether they say so or not."""
    found = [dataset.variables.get(f"{word}{place}") for word in ("lon", "lat")]
    east, north = (
        x and (x if units.stated(x.attrs) else replace(x, attrs={**x.attrs, "units": "radians"}))
        for x in found
    )
    return (east, north) if east and north and len(east.dims) == 1 else None


def _of_points(pair: Pair) -> Located:
    read = partial(read_degrees, pair[1].dims, *map(in_memory, pair))
    grid = Unstructured(pair[1].shape, read)
    return Located(pair[1].name, pair[1].dims, (grid,), pair, lowest=lowest_of(read()[0]))


def _of_nodes(dim: str, nodes: Pair, faces: Variable, start: int) -> Located:
    read = partial(read_degrees, nodes[1].dims, *map(in_memory, nodes))
    numbers = partial(_read_faces, dim, in_memory(faces), start, nodes[1].shape[0], None)
    grid, lowest = MeshNodes(nodes[1].shape, read, numbers), lowest_of(read()[0])
    return Located(nodes[1].name, nodes[1].dims, (grid,), (*nodes, faces), lowest=lowest)


def _of_faces(
    dim: str,
    centres: Pair | None,
    nodes: Pair,
    faces: Variable,
    start: int,
    counts: Variable | None = None,
) -> Located:
    corners = partial(read_degrees, nodes[1].dims, *map(in_memory, nodes))
    numbers = partial(
        _read_faces, dim, in_memory(faces), start, nodes[1].shape[0], counts and in_memory(counts)
    )
    read = centres and partial(read_degrees, (dim,), *map(in_memory, centres))
    grid = Unstructured((faces.sizes[dim],), read, corners, numbers)
    uses = (*(centres or ()), *nodes, faces, *([counts] if counts else []))
    return Located(faces.name, (dim,), (grid,), uses, lowest=lowest_of(corners()[0]))


def _read_faces(
    dim: str, faces: Variable, start: int, nodes: int, counts: Variable | None
) -> Array:
    """Counted from 0, and padded with -1."""
    numbers = np.asarray(faces.data[whole(faces.shape)])
    numbers = numbers if faces.dims[0] == dim else numbers.T
    is_node = (numbers >= start) & (numbers < start + nodes)
    if counts:
        is_node &= np.arange(numbers.shape[1]) < counts.read()[:, None]
    return np.where(is_node, numbers - start, -1).astype(np.int32 if nodes < 2**31 else np.int64)
