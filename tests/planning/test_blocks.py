import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpubatch.planning import blocks, tiles
from gpubatch.planning.workload import Extra, Limits, Workload

FIELD = 721 * 1440 * 4


@st.composite
def workloads(draw):
    shape = tuple(draw(st.lists(st.integers(1, 40), min_size=1, max_size=4)))
    roles = [draw(st.sampled_from(["batch", "scaling", "other"])) for _ in shape]
    batch, scaling = (
        tuple(k for k, x in enumerate(roles) if x == role) for role in ("batch", "scaling")
    )
    scale = st.sampled_from([1, 100, 10**4, 10**6])
    natural, member = tuple(draw(st.integers(1, size)) for size in shape), draw(scale)
    extras = (Extra(scaling, draw(scale)),)
    variables = draw(st.integers(1, 3))
    return Workload(
        shape,
        draw(scale),
        natural,
        batch,
        scaling,
        member,
        member,
        1,
        draw(scale),
        extras,
        variables,
    )


@given(workloads(), st.data(), st.integers(1, 16), st.integers(0, 2**33), st.integers(0, 2**33))
def test_blocks_are_whole_stored_objects_that_tile_the_output_once(
    work, data, threads, host, device
):
    sizes = st.dictionaries(st.integers(0, len(work.shape) - 1), st.integers(1, 50))
    requested, limits = data.draw(sizes), Limits(host, device)
    chunks = blocks.choose_chunks(work, requested)
    assert all(chunks[dim] == min(size, work.shape[dim]) for dim, size in requested.items())
    assert requested or work.output_bytes(chunks) <= work.variables * blocks.MAX_CHUNK_BYTES

    chunks, unit = blocks.choose_shards(work, chunks, data.draw(sizes))
    block = blocks.choose_slab(work, unit, limits, threads)
    window = blocks.choose_window(work, block, limits)
    for size, step, shard, chunk in zip(work.shape, block, unit, chunks, strict=True):
        assert shard % chunk == 0
        assert step == size or step % shard == 0
    larger = blocks.choose_block(work, block, threads)
    assert all(
        n == size or n % k == 0 for n, k, size in zip(larger, block, work.shape, strict=True)
    )
    if window is None:
        assert block == tuple(map(min, unit, work.shape))
    else:
        assert work.host_memory(block, window) <= host
        assert work.device_memory(block, window) <= device
    assert blocks.count_blocks(work.shape, block) >= min(
        threads, blocks.count_blocks(work.shape, unit)
    )
    if blocks.count_blocks(work.shape, block) < 2000:
        written = np.zeros(work.shape, int)
        for index in blocks.block_indices(work.shape, block):
            written[blocks.block_region(work.shape, block, index)] += 1
        assert (written == 1).all()


def fields(shape, stored, scaling=(1, 2)):
    return Workload(shape, 4, (stored, *shape[1:]), (0,), scaling, FIELD, FIELD, 16, stored * FIELD)


def test_chunks_follow_the_input_at_real_scale():
    work = fields((175320, 361, 720), 24)
    chunks = blocks.choose_chunks(work, {})
    assert chunks == (12, 361, 720)
    assert blocks.choose_slab(work, chunks, Limits(2**31), 16) == (24, 361, 720)
    assert blocks.choose_slab(work, chunks, Limits(4e8), 16) == (12, 361, 720)
    assert blocks.choose_slab(work, chunks, Limits(2**31, device=10**8), 16) == (12, 361, 720)


def test_blocks_grow_with_the_cluster():
    work = fields((175320, 361, 720), 4)
    sizes = [blocks.choose_block(work, (4, 361, 720), threads)[0] for threads in (4, 256, 4096)]
    assert sizes == [32, 128, 32]  # the last would otherwise leave threads with none
    work = fields((10**8, 361, 720), 4)
    assert blocks.choose_block(work, (4, 361, 720), 1024)[0] == 512


def test_tiny_stored_chunks_are_grouped():
    work = Workload((10**6, 100), 4, (1, 100), (0,), (1,), 400, 400, 8, 400)
    assert work.output_bytes(blocks.choose_chunks(work, {})) >= blocks.MIN_CHUNK_BYTES


def test_a_small_output_does_not_need_the_whole_input_at_once():
    stations = fields((175320, 10), 1, scaling=())
    assert stations.window_bytes(blocks.choose_chunks(stations, {})) <= blocks.MAX_CHUNK_INPUT_BYTES


def test_reads_that_cross_blocks_get_small_tiles():
    reads = [(slice(at, at + 180),) * 3 for at in (100, 390, 700)]
    assert max(tiles.choose_tile((256,) * 3, reads, 2)) <= 64
