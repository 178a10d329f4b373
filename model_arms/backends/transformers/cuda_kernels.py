"""Triton kernels for a packed batch: paged attention, and the two stateful parts of a gated delta layer.

A kernel reads the extent of its work from device memory, so one CUDA graph serves any batch of its size.
Padding blocks and segments have length 0.
"""

import triton
import triton.language as tl


@triton.jit
def set_flag(flag):
    tl.store(flag, 1)


@triton.jit
def compute_paged_attention(
    queries,  # (tokens, heads, head size), like `outputs`
    outputs,
    keys,  # (pool slots, key-value heads, head size), like `values`
    values,
    slot_owners,  # by pool slot, like `slot_positions`
    slot_positions,
    page_table,
    token_owners,
    token_positions,
    block_starts,  # a block is up to BLOCK_TOKENS consecutive tokens of one group
    block_lengths,
    block_first_slots,
    block_page_offsets,
    scaling,
    SLIDING_WINDOW: tl.constexpr,  # 0 for none, like SOFTCAP
    SOFTCAP: tl.constexpr,
    SHARED: tl.constexpr,
    PAGE_SLOTS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    KV_HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    TILE_HEADS: tl.constexpr,  # divides the number of heads that share a key-value head
    TILE_SLOTS: tl.constexpr,  # divides PAGE_SLOTS
):
    """Attend from one block's tokens, in TILE_HEADS heads, to their group's cache, with an online softmax.

    All of a group's sequences share a block while decoding, so their common prefix is read once.
    """
    block = tl.program_id(0)
    length = tl.load(block_lengths + block)
    if length == 0:
        return
    first_head = tl.program_id(1) * TILE_HEADS
    kv_head = first_head // (HEAD_COUNT // KV_HEAD_COUNT)
    rows = tl.arange(0, BLOCK_TOKENS * TILE_HEADS)
    columns = tl.arange(0, PADDED_SIZE)
    token_offsets = tl.minimum(rows // TILE_HEADS, length - 1)  # surplus rows repeat the last token
    tokens = tl.load(block_starts + block) + token_offsets
    token_heads = tokens * HEAD_COUNT + first_head + rows % TILE_HEADS
    query_offsets = token_heads[:, None] * HEAD_SIZE + columns[None, :]
    is_column = columns[None, :] < HEAD_SIZE
    query = tl.load(queries + query_offsets, mask=is_column, other=0.0)
    query_owners = tl.load(token_owners + tokens).to(tl.int32)
    query_positions = tl.load(token_positions + tokens).to(tl.int32)
    first_slot = tl.load(block_first_slots + block).to(tl.int32)
    query_slots = first_slot + token_offsets.to(tl.int32)
    slot_count = first_slot + length.to(tl.int32)
    pages = page_table + tl.load(block_page_offsets + block)

    maximum = tl.full([BLOCK_TOKENS * TILE_HEADS], -1e30, tl.float32)
    denominator = tl.zeros([BLOCK_TOKENS * TILE_HEADS], tl.float32)
    total = tl.zeros([BLOCK_TOKENS * TILE_HEADS, PADDED_SIZE], tl.float32)
    for start in range(0, slot_count, TILE_SLOTS):
        slots = start + tl.arange(0, TILE_SLOTS)
        pool_slots = tl.load(pages + start // PAGE_SLOTS) * PAGE_SLOTS + slots % PAGE_SLOTS
        offsets = (pool_slots * KV_HEAD_COUNT + kv_head)[:, None] * HEAD_SIZE + columns[None, :]
        is_stored = (slots < slot_count)[:, None] & is_column
        key = tl.load(keys + offsets, mask=is_stored, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scaling
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # tanh
        owners = tl.load(slot_owners + pool_slots)[None, :]
        is_visible = (slots[None, :] <= query_slots[:, None]) & (
            (owners == SHARED) | (owners == query_owners[:, None])
        )
        if SLIDING_WINDOW > 0:
            is_visible &= (
                query_positions[:, None] - tl.load(slot_positions + pool_slots)[None, :] < SLIDING_WINDOW
            )
        scores = tl.where(is_visible, scores, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        rescaling = tl.exp(maximum - new_maximum)
        weights = tl.exp(scores - new_maximum[:, None])
        value = tl.load(values + offsets, mask=is_stored, other=0.0)
        total = total * rescaling[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        denominator = denominator * rescaling + tl.sum(weights, 1)
        maximum = new_maximum
    is_output = (rows // TILE_HEADS < length)[:, None] & is_column
    tl.store(outputs + query_offsets, (total / denominator[:, None]).to(query.dtype), mask=is_output)


@triton.jit(do_not_specialize=["first_segment"])
def compute_causal_convolution(
    inputs,  # (tokens, channels), like `outputs`
    outputs,
    weights,  # (channels, TAP_COUNT)
    windows,  # (pool states, TAP_COUNT, channels): each state's latest inputs, newest last
    segment_starts,
    segment_lengths,
    initial_states,
    final_states,
    first_segment,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    PADDED_TAPS: tl.constexpr,
    TILE_CHANNELS: tl.constexpr,
):
    """Convolve TILE_CHANNELS channels of one segment, and store its last inputs in its final state."""
    segment = first_segment + tl.program_id(0)
    length = tl.load(segment_lengths + segment)
    if length == 0:
        return
    channels = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    taps = tl.arange(0, PADDED_TAPS)[:, None]
    is_valid = (taps < TAP_COUNT) & (channels < CHANNEL_COUNT)[None, :]
    weight = tl.load(weights + channels[None, :] * TAP_COUNT + taps, mask=is_valid, other=0.0).to(tl.float32)
    start = tl.load(segment_starts + segment)
    window_end = (tl.load(initial_states + segment) + 1) * TAP_COUNT
    window = tl.zeros([PADDED_TAPS, TILE_CHANNELS], tl.float32)
    for token in range(length):
        input_offsets = token + 1 - TAP_COUNT + taps  # negative before the segment's start
        new_inputs = tl.load(
            inputs + (start + input_offsets) * CHANNEL_COUNT + channels[None, :],
            is_valid & (input_offsets >= 0),
            0.0,
        )
        stored_inputs = tl.load(
            windows + (window_end + input_offsets) * CHANNEL_COUNT + channels[None, :],
            is_valid & (input_offsets < 0),
            0.0,
        )
        window = new_inputs.to(tl.float32) + stored_inputs
        output = tl.sum(window * weight, 0)
        tl.store(outputs + (start + token) * CHANNEL_COUNT + channels, output, mask=channels < CHANNEL_COUNT)
    tl.debug_barrier()  # the final state may be the initial one, which other threads are still reading
    final_rows = tl.load(final_states + segment) * TAP_COUNT + taps
    tl.store(windows + final_rows * CHANNEL_COUNT + channels[None, :], window, mask=is_valid)


@triton.jit(do_not_specialize=["first_segment"])
def compute_gated_delta_rule(
    activations,  # (tokens, all queries + all keys + all values)
    outputs,  # (tokens, value heads, VALUE_SIZE)
    log_decays,  # (tokens, value heads), like `rates`
    rates,
    matrices,  # (pool states, value heads, KEY_SIZE, VALUE_SIZE)
    segment_starts,
    segment_lengths,
    initial_states,
    final_states,
    first_segment,
    KEY_HEAD_COUNT: tl.constexpr,
    VALUE_HEAD_COUNT: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_KEY_SIZE: tl.constexpr,
    TILE_VALUES: tl.constexpr,
):
    """Run TILE_VALUES columns of one head's matrix over one segment, reading and writing them once."""
    segment = first_segment + tl.program_id(0)
    length = tl.load(segment_lengths + segment)
    if length == 0:
        return
    head = tl.program_id(1)
    rows = tl.arange(0, PADDED_KEY_SIZE)
    columns = tl.program_id(2) * TILE_VALUES + tl.arange(0, TILE_VALUES)
    is_row, is_column = rows < KEY_SIZE, columns < VALUE_SIZE
    is_element = is_row[:, None] & is_column[None, :]
    head_matrices = matrices + (head * KEY_SIZE + rows[:, None]) * VALUE_SIZE + columns[None, :]
    state_size = VALUE_HEAD_COUNT * KEY_SIZE * VALUE_SIZE
    matrix = tl.load(
        head_matrices + tl.load(initial_states + segment) * state_size, mask=is_element, other=0.0
    )

    key_width = KEY_HEAD_COUNT * KEY_SIZE
    query_offsets = head // (VALUE_HEAD_COUNT // KEY_HEAD_COUNT) * KEY_SIZE + rows
    start = tl.load(segment_starts + segment)
    for token in range(start, start + length):
        token_activations = activations + token * (2 * key_width + VALUE_HEAD_COUNT * VALUE_SIZE)
        query = tl.load(token_activations + query_offsets, mask=is_row, other=0.0)
        key = tl.load(token_activations + key_width + query_offsets, mask=is_row, other=0.0)
        value = tl.load(token_activations + 2 * key_width + head * VALUE_SIZE + columns, is_column, 0.0)
        query *= tl.rsqrt((tl.sum(query * query) + 1e-6) * KEY_SIZE)
        key *= tl.rsqrt(tl.sum(key * key) + 1e-6)
        token_head = token * VALUE_HEAD_COUNT + head
        matrix *= tl.exp(tl.load(log_decays + token_head))
        correction = (value - tl.sum(key[:, None] * matrix, 0)) * tl.load(rates + token_head)
        matrix += key[:, None] * correction[None, :]
        tl.store(
            outputs + token_head * VALUE_SIZE + columns, tl.sum(query[:, None] * matrix, 0), mask=is_column
        )
    tl.store(head_matrices + tl.load(final_states + segment) * state_size, matrix, mask=is_element)
