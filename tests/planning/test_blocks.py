import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpubatch.planning import blocks
from gpubatch.planning.blocks import Workload

FIELD = 721 * 1440 * 4


@st.composite
def workloads(draw):
    shape = draw(st.lists(st.integers(1, 40), min_size=1, max_size=4))
    stored = [draw(st.none() | st.integers(1, 50)) for _ in shape]
    scale = st.sampled_from([1, 100, 10**4, 10**6])
    return Workload(tuple(shape), draw(scale), tuple(stored), draw(scale), draw(scale))


@given(workloads(), st.data(), st.integers(1, 16), st.integers(0, 2**33))
def test_blocks_are_whole_chunks_that_tile_the_output_once(work, data, threads, memory):
    dims = st.integers(0, len(work.shape) - 1)
    requested = data.draw(st.dictionaries(dims, st.integers(1, 50)))
    chunks = blocks.choose_chunks(work, requested)
    block = blocks.choose_block(work, chunks, memory, threads)
    least = blocks.smallest_block(work, chunks)

    assert all(chunks[dim] == min(size, work.shape[dim]) for dim, size in requested.items())
    assert requested or work.output_bytes(chunks) <= blocks.MAX_CHUNK_BYTES
    assert work.memory(block) <= max(memory, work.memory(least))
    assert blocks.count_blocks(work.shape, block) >= min(
        threads, blocks.count_blocks(work.shape, least)
    )
    for size, step, chunk, stored in zip(work.shape, block, chunks, work.stored, strict=True):
        assert step == size or (stored is not None and step % chunk == 0)
    if blocks.count_blocks(work.shape, block) < 2000:
        written = np.zeros(work.shape, int)
        for index in blocks.block_indices(work.shape, block):
            written[blocks.block_region(work.shape, block, index)] += 1
        assert (written == 1).all()


def test_chunks_follow_the_input_at_real_scale():
    work = Workload((175320, 361, 720), 4, (24, None, None), FIELD, 24 * FIELD)
    chunks = blocks.choose_chunks(work, {})
    assert chunks == (12, 361, 720)
    assert blocks.choose_block(work, chunks, 2**31, 16) == (24, 361, 720)
    assert blocks.choose_block(work, chunks, 2**29, 16) == (12, 361, 720)


def test_tiny_stored_chunks_are_grouped():
    work = Workload((10**6, 100), 4, (1, None), 400, 400)
    assert work.output_bytes(blocks.choose_chunks(work, {})) >= blocks.MIN_CHUNK_BYTES


def test_a_small_output_does_not_need_the_whole_input_at_once():
    stations = Workload((175320, 10), 4, (1, None), FIELD, FIELD)
    assert stations.input_bytes(blocks.choose_chunks(stations, {})) <= blocks.MAX_CHUNK_INPUT_BYTES
