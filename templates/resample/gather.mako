## Sums a box of `x` for each output, by the tables that tables.mako fills. With `places`, a cell counts only where
## its place is the output's own. Vectors along w need that axis's table to be a whole number of vectors long.
<%page args="kernel, x, places, epilogue, v, axes, row_axes, along, is_weighted, zero"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="window" file="/conv/window.mako"/>\
// Gathers the taps of each output, ${v.width} ${"pixels of a line" if along == "w" else "channels"} at a time.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${window.digits("row", row_axes, [f"extent_{name}" for name in row_axes[1:]])}\
        const int ${along} = col;
% if places:
        const int own_place = ${window.place(axes, "extent")};
% endif
% if along == "w" and v.width > 1:
        ${look_up(axes[:-1])}\
        ${by_permuting(axes[:-1], axes[-1], v.of(i32))}\
% else:
        ${look_up(axes)}\
        ${summed("y", axes, lambda name: one_cell(name, count))}\
% endif
        ${epilogue.statements(v.width, along, count, {"y": "y"})}\
    </%stream:each_vector>
}
<%def name="look_up(axes)">\
% for axis in axes:
    const int first_${axis.name} = firsts_${axis.name}[${axis.name}], \
taps_${axis.name} = counts_${axis.name}[${axis.name}];
% endfor
</%def>\
## Declares `total`, the sum over the taps along `axes` of what `term(name)` declares. An axis is summed on its own.
<%def name="summed(total, axes, term)">\
% if axes:
    ${v} ${total} = ${zero};
    ${each_tap(axes[0].name, axes[0], axes[1:], total, term)}\
% else:
    ${term(total)}\
% endif
</%def>\
<%def name="each_tap(name, axis, inner, total, term)">\
% if axis.unrolled:
    #pragma unroll
    for (int tap_${name} = 0; tap_${name} < ${axis.unrolled}; tap_${name}++) {
        if (tap_${name} >= taps_${name}) break;
% else:
    for (int tap_${name} = 0; tap_${name} < taps_${name}; tap_${name}++) {
% endif
        const int cell_${name} = first_${name} + ${times(f"tap_{name}", axis.step)};
        ${summed(f"term_{name}", inner, term)}\
% if is_weighted:
        ${total} += weights_${name}[tap_${name} * entries_${name} + ${name}] * term_${name};
% else:
        ${total} += term_${name};
% endif
    }
</%def>\
<%def name="one_cell(name, count)">\
% if places:
    const ${v.of(places.type)} place = ${read(places, count)};
    const ${v.mask} is_own = ${v.mask.convert("place == own_place", places.type)};
    const ${v} ${name} = is_own ? ${v.convert(read(x, count), x.type)} : ${zero};
% else:
    const ${v} ${name} = ${v.convert(read(x, count), x.type)};
% endif
</%def>\
## Walks the stretch of the source's lines that the lanes read. Each vector of it is first summed over the `outer`
## axes, unless `places` tell its lines apart; then every lane picks its taps.
<%def name="by_permuting(outer, axis, ints)">\
    const ${ints} first_w = ${ints.load("firsts_w + w")}, taps_w = ${ints.load("counts_w + w")};
    const int most_taps = ${axis.unrolled or f"lane_peak_{ints.tag}(taps_w)"};
% if axis.step == 1:
    const int begin = first_w.s0, end = ${ints.lane("(first_w + taps_w)", v.width - 1)};
    % if not axis.unrolled:
    const int last_first = ${ints.lane("first_w", v.width - 1)};
    % endif
% else:
    const int begin = -lane_peak_${ints.tag}(-first_w);
    const int end = min(lane_peak_${ints.tag}(first_w + (taps_w - 1) * ${axis.step}) + 1, sources_w);
% endif
    ${v} y = ${zero};
    #pragma nounroll
    for (int cell_w = begin; cell_w < end; cell_w += ${v.width}) {
        const int left = sources_w - cell_w;
% if places:
        ${summed("picked", outer, lambda name: own_cells(name, axis, ints))}\
        y += picked;
% else:
        ${summed("line", outer, lambda name: one_cell(name, "left"))}\
        ${pick("y", axis, ints)}\
% endif
    }
</%def>\
<%def name="own_cells(name, axis, ints)">\
    const ${v} line = ${v.convert(read(x, "left"), x.type)};
    const ${v.of(places.type)} place = ${read(places, "left")};
% if places.type is i32:
    const ${ints} lanes_place = place;
% else:
    const ${v.of(places.type).unsigned} bits = as_${v.of(places.type).unsigned}(place);
    const ${ints} lanes_place = convert_${ints}(bits < INT_MAX ? bits : INT_MAX);
% endif
    ${v} ${name} = ${zero};
    ${pick(name, axis, ints)}\
</%def>\
## Adds to each lane of `total` those of its taps that lie in `line`.
<%def name="pick(total, axis, ints)">\
    #pragma ${"unroll" if axis.unrolled else "nounroll"}
% if axis.unrolled or axis.step > 1:
    for (int tap_w = 0; tap_w < most_taps; tap_w++) {
% else:
    for (int tap_w = max(cell_w - last_first, 0); tap_w < min(cell_w + ${v.width} - begin, most_taps); tap_w++) {
% endif
        const ${ints} lane = first_w + (${times("tap_w", axis.step)} - cell_w);
        ${ints} is_tap = (tap_w < taps_w) & (as_${ints.unsigned}(lane) < ${v.width});
% if places:
        is_tap &= permute_${ints.tag}(lanes_place, lane) == own_place + ${ints.lane_numbers};
% endif
        const ${v} cell = permute_${v.tag}(line, lane);
% if is_weighted:
        const ${v} weight = ${v.load("weights_w + tap_w * entries_w + w")};
% endif
        ${total} = ${v.mask.convert("is_tap", i32)} ? ${total} + ${"weight * cell" if is_weighted else "cell"} \
: ${total};
    }
</%def>\
<%def name="read(source, count)" filter="trim" buffered="True">
${source.read(v.width, along, count, **{axis.name: f"cell_{axis.name}" for axis in axes})}
</%def>\
