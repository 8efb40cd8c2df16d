## The slots of a mixture of experts, from the parameters that clkern/kernels/gemm/routing.py lists.
<%page args="kernel"/>

## Turns the slot `batch` into a plain product of M rows with one matrix `w`.
<%def name="enter(routing)">\
% if routing.is_sorted:
    const int bucket = slot_buckets[batch];
    M = slot_sizes[batch];
    % if max(kernel.local_size) == 1:
    if (M == 0) return;
    % else:
    // An empty slot multiplies one quad of the row before it, and stores nothing. PoCL miscompiles a return here.
    if (M == 0) K = min(K, 4), length = min(length, 4);
    % endif
    from_rows += slot_starts[batch];
    to_rows += slot_starts[batch];
% else:
    const int to_row = batch, from_row = batch / repeats;
    ${find_bucket(routing, "batch")}\
% endif
    const int expert = bucket < E ? bucket : 0;
    w += expert * w_matrix_stride;
</%def>

## Declares `bucket`: the pair's expert, or E for any id that is out of range.
<%def name="find_bucket(routing, pair)">\
    const int bucket = min((ulong)${routing.experts.read(1, "pair", pair=pair)}, (ulong)E);
% if routing.checked:
    if (bucket == E) *bad_expert = 1;
% endif
</%def>
