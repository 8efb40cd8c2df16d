## The steps that every schedule takes, in both directions. A line is one row or key of an array, along its depth.
<%page args="vec, real, arrays, lengths, sinks, checked, windowed, block_rows"/>
<%namespace name="scores" file="scores.mako"/>

## Finds the work-group's `block`, `split` and `head`, and moves every array's pointer there.
<%def name="enter_head()">\
    const int group = get_group_id(0), block = group % blocks;
    const int split = group / blocks % splits, head = group / blocks / splits;
% for array in arrays:
    % if array.at(row=0, depth=0, key=0) != array.name:
    ${array.name} = ${array.at(row=0, depth=0, key=0)};
    % endif
% endfor
% if checked:
    if ((ulong)*lengths > keys) *bad_length = 1;
% endif
% if lengths:
    const int length = clamp(convert_long_sat(*lengths), 0L, (long)keys);\
% else:
    const int length = keys;\
% endif
</%def>

## Under a causal mask late rows see more keys than early ones, so blocks alternate between the ends to even the load.
<%def name="find_rows()">\
    const int first_row = ${times("block % 2 ? block / 2 : blocks - 1 - block / 2", block_rows)};
    ${find_last_row()}\
</%def>

<%def name="find_last_row()">const int last_row = min(first_row + ${block_rows}, rows) - 1;</%def>

## This split's share, `begin` to `end`, of the range from `low` to `high`.
<%def name="share(low, high)">\
    const int low = ${low}, high = ${high};
    const int stretch = (max(high - low, 0) + 32 * splits - 1) / (32 * splits) * 32;
    const int begin = low + split * stretch, end = min(begin + stretch, high);\
</%def>

<%def name="share_keys()">${share(capture(scores.since, "first_row"), capture(scores.until, "last_row"))}</%def>

<%def name="find_line(array, row, name='line')">\
global const ${array.type.stored} *${name} = ${array.at(head=0, split=0, row=row, depth=0)};\
</%def>

## The vector at `d` of a line. Where `cut` gives the line's depth, the vector may pass its end, and is zero there.
<%def name="read(array, line, d, cut)">\
${vec.convert(array.read_from(line, vec.width, "depth", d, cut and f"{cut} - {grouped(d)}"), array.type)}\
</%def>

<%def name="write(array, value, row, d, cut)">\
${array.write(
    vec.of(array.type).convert(value, vec.scalar), vec.width, "depth", cut and f"{cut} - {grouped(d)}",
    head=0, split=0, row=row, depth=d,
)}\
</%def>

<%def name="read_one(array, row, d=0)">${array.read(1, "depth", head=0, split=0, row=row, depth=d)}</%def>

<%def name="sink(row)">${real.convert(capture(read_one, sinks, row), sinks.type)}</%def>

<%def name="sink_weight(row, shift)">normal_exp_${real.tag}(${sink(row)} - ${shift})</%def>

## A row that sees nothing must keep a NaN in its `dy` out of `dv`. Its `lse` is minus infinity, or else its sink.
<%def name="may_be_blind(lse, row)">${lse} == ${sink(row) if sinks else "-INFINITY"}</%def>

## What stands in for the vector `dy` of such a row. A sink may also dwarf keys that are seen, so finite numbers stay.
<%def name="blind_dy(dy, zero)">${f"finite_or_zero_{vec.tag}({dy})" if sinks else zero}</%def>

## Whether a row's `lse` is so large that rounding took digits from the log of its total, as under a mask of -1e9.
## The gradients then sum that row's weights once more, and take the log of that sum, its `residue`, off the scores too.
<%def name="is_coarse(lse)">(fabs(${lse}) > 256 && fabs(${lse}) < INFINITY)</%def>

<%def name="take_residue(total, lse, row)">\
% if sinks:
${total} += ${sink_weight(row, lse)}, \
% endif
${total} = ${is_coarse(lse)} && ${total} > 0 ? log(${total}) : 0;\
</%def>

<%def name="write_one(array, value, row, d=0)">\
${array.write(value, 1, "depth", head=0, split=0, row=row, depth=d)}\
</%def>

## Runs its body for each `span` of a line, with `d` set, and tells it how many `columns` the span has.
<%def name="each_span(depth, span)">\
% if depth >= span:
    for (int d = 0; d < ${depth - depth % span}; d += ${span}) {
        ${caller.body(columns=span)}
    }\
% endif
% if depth % span:

    {
        const int d = ${depth - depth % span};
        ${caller.body(columns=depth % span)}
    }\
% endif
</%def>

## The same for each vector. The body gets the `cut` to read and write with.
<%def name="each_vector(depth)">\
% if depth >= vec.width:
    for (int d = 0; d < ${depth - depth % vec.width}; d += ${vec.width}) {
        ${caller.body(cut=None)}
    }\
% endif
% if depth % vec.width:

    {
        const int d = ${depth - depth % vec.width};
        ${caller.body(cut=depth)}
    }\
% endif
</%def>
