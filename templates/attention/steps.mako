## The steps that every attention schedule takes. A row's `peak` is its largest score so far, its `total` the sum
## of exp(score - peak), and its `sums` the values under the same weights.

## Finds the work-group's rows, and its keys from `begin` to `end`. Every one of the rows sees the keys below `open`.
<%def name="locate()">\
    const int group = get_group_id(0), turn = group % blocks;
    const int split = group / blocks % splits, head = group / blocks / splits;
    // Late rows see more keys than early ones, so they alternate.
    const int first_row = (turn % 2 ? turn / 2 : blocks - 1 - turn / 2) * ${block_rows};
% if lengths:
    const int length = clamp((long)min(*(${lengths.at()}), (${lengths.type.c})${lengths.type.literal(min(lengths.type.limits[1], 2**30))}), 0L, (long)keys);
% else:
    const int length = keys;
% endif
    const int stretch = ((length + splits - 1) / splits + ${block_keys - 1}) / ${block_keys} * ${block_keys};
    const int open = ${seen("first_row")};
    const int begin = split * stretch, end = min(begin + stretch, ${seen(f"min(first_row + {block_rows}, rows) - 1")});
    k = ${h.k.at(depth=0)};
    v = ${h.v.at(depth=0)};\
</%def>

## How many keys a row sees.
<%def name="seen(row)">min(length - ahead + ${row if row.isidentifier() else f"({row})"} / members, length)</%def>

## The peak starts finite, so that a row of masked scores gives exp(-inf) and not exp(NaN).
<%def name="lowest()">${h.real.literal(h.real.limits[0])}</%def>

## A vector at `depth` of the row that `pointer` starts. With `tail`, it may pass the row's end, and is zero there.
<%def name="read(accessor, pointer, depth, tail)">\
${vec.convert(accessor.read_from(pointer, vec.width, "depth", str(depth), f"{h.depth} - ({depth})" if tail else None), accessor.type)}\
</%def>

## The same for a scaled query. Rows past the last one repeat it.
<%def name="query(row, depth, tail)">\
${read(h.q, h.q.at(row=f"min({row}, rows - 1)", depth=0), depth, tail)} * scale\
</%def>

## Runs its body for each vector of a row, with `d` set, and tells it whether that vector is cut short.
<%def name="each_vector()">\
% if h.depth >= vec.width:
    for (int d = 0; d < ${h.depth // vec.width * vec.width}; d += ${vec.width}) {
        ${caller.body(tail=False)}
    }\
% endif
% if h.depth % vec.width:

    {
        const int d = ${h.depth // vec.width * vec.width};
        ${caller.body(tail=True)}
    }\
% endif
</%def>

## Stores a vector of a finished row. Where the keys are split, the merge does the division.
<%def name="finish(sums, total, row, depth, tail)">\
${h.sink.write(
    h.sink.type.vector(vec.width).convert(sums if h.stats else f"{total} == 0 ? 0 : {sums} / {total}", h.real),
    vec.width, "depth", f"{h.depth} - {depth}" if tail else None, row=row, depth=depth,
)}\
</%def>

<%def name="keep_stats(peak, total, row)">\
% if h.stats:
    ${h.stats.write(peak, 1, "depth", row=row, depth=0)}
    ${h.stats.write(total, 1, "depth", row=row, depth=1)}\
% endif
</%def>
