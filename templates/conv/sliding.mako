## Folds each window of a channel, or of a narrow group, into one value. `fold_file` says how: see folds/fold.mako.
## Vectors along w need the input's cells to be adjacent there.
<%page args="kernel, fold_file, x, w, epilogue, v, tile, row_axes, ahead"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="window" file="window.mako"/>\
<%namespace name="fold" file="${context['fold_file']}"/>\
% if tile.along == "w":
${window.read_inside(x, v, tile.axes[-1].stride)}
% endif
// ${fold.title()}, ${v.width} ${"pixels of a line" if tile.along == "w" else "channels"} at a time.
//
//     +--+--+--+--+--+--+
//     |  |  |  |  |  |  |    ${tile.pixels} neighbouring window(s) share their loads;
//     +--+--+--+--+--+--+    only those that touch the padding test where they read
//     |  |r0|r1|r2|r3|  |
//     +--+--+--+--+--+--+
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${coordinates()}\
        ${fold.start()}\
% if ahead and tile.along == "channel" and v.nbytes < 64:
        if (col % ${64 // v.scalar.size} == 0) {  // once for a cache line
            ${prefetch()}\
        }
% elif ahead:
        ${prefetch()}\
% endif
        if (${" && ".join(is_clear(axis) for axis in tile.axes if axis not in tile.skipping_axes)}) {
            ${each_tap(tile.tap_order, "corner", count, tests=None)}\
% if tile.along == "w" and tile.axis:
        } else if (${is_clear(tile.axes[-1])}) {
            ${each_tap(tile.tap_order, "corner", count, tests="lines")}\
% endif
        } else {
            ${each_tap(tile.tap_order, "corner", count, tests="cells")}\
        }
        ${fold.collect()}\
## A GPU must unroll this, to keep the results in registers.
        #pragma ${"nounroll" if count and kernel.local_size == (1,) else "unroll"}
        for (int r = 0; r < ${tile.pixels}; r++) {
% if tile.pixels > 1:
            if (out_${tile.axis.name} + r < tile_outputs) {
                ${store(count)}\
            }
% else:
            ${store(count)}\
% endif
        }\
    </%stream:each_vector>
}
## Declares the tile's first output, out_<axis>, and the first cell of its window: in_<axis>, at `corner`.
<%def name="coordinates()">\
    ${window.digits("row", [f"tile_{name}" for name in row_axes], [f"tiles_{name}" for name in row_axes[1:]])}\
    const int image = tile_image, channel = ${"col" if tile.along == "channel" else "tile_channel"};
% for axis in tile.axes:
    % if axis.name == tile.along:
    const int out_${axis.name} = col;
    % else:
    const int out_${axis.name} = ${times(f"tile_{axis.name}", tile.pixels if axis == tile.axis else 1)};
    % endif
    const int in_${axis.name} = ${window.corner(axis, f"out_{axis.name}")};
% endfor
% if tile.along == "w":
    const ${v.of(i32)} lanes_w = in_w + ${times(v.of(i32).lane_numbers, tile.axes[-1].stride)};
% endif
    global const ${x.type.stored} *corner = \
${tile.moved(x, x.at(d=0, h=0, w=0, channel="channel" if tile.along == "w" or x.is_unit("channel") else 0),
             (f"in_{axis.name}" for axis in tile.axes))};
</%def>\
## Whether the tile keeps clear of the padding. Along the vectors a mask does that, if they stay in the array.
<%def name="is_clear(axis)" buffered="True">\
% if axis.name == tile.along:
is_forward && corner - x >= x_low && \
${tile.moved(x, "corner", (tile.reach(each) - 1 for each in tile.axes))} - x <= x_high - ${v.width * axis.stride}\
% else:
${window.is_inside(axis, f"in_{axis.name}", tile.reach(axis))}\
% endif
</%def>\
## Loops over the taps along the axes `left`, from the pointer `at`. A shared cell is read once for all its windows.
## `tests` is its bounds checks: none, "lines" for padding along the tile, or "cells" for the array's ends as well.
<%def name="each_tap(left, at, count, tests)">\
% if not left:
    % for r in range(tile.pixels):
    const ${v} cell${r} = ${read(at, "cell", tile.shift(tile.axis, r) if r else 0, count, tests)};
    % endfor
    % for in_group in range(tile.group):
    {
        ${take(count, in_group, range(tile.pixels))}\
    }
    % endfor
% elif left[0] == tile.axis and tile.shared_cells:
    % for shift in tile.shared_cells:
    const ${v} cell${shift} = ${read(at, "in", shift, count, tests)};
    % endfor
    % for in_group, tap in ((in_group, tap) for in_group in range(tile.group) for tap in range(tile.axis.taps)):
    {
        const int tap_${tile.axis.name} = ${tap};
        ${take(count, in_group, [tile.shift(tile.axis, r) + tap * tile.axis.dilation for r in range(tile.pixels)])}\
    }
    % endfor
% else:
    ${loop_over(left[0], left[1:], f"tap_{left[0].name}", at, count, tests)}\
% endif
</%def>\
<%def name="loop_over(axis, inner, tap, at, count, tests)">\
    #pragma ${"nounroll" if tests or axis not in tile.unrolled else "unroll"}
    for (int ${tap} = 0; ${tap} < ${axis.taps}; ${tap}++) {
% if axis in tile.skipping_axes:
        if (!(${window.is_inside(axis, f"in_{axis.name} + {times(tap, axis.dilation)}")})) continue;
% endif
        global const ${x.type.stored} *at_${axis.name} = ${plus(at, x.offset(axis.name, times(tap, axis.dilation)))};
% if axis.name == tile.along:
        const ${v.of(u32)} cell_w = as_${v.of(u32)}(lanes_w + ${times(tap, axis.dilation)});
        const ${v.mask} inside = ${v.mask.convert("cell_w < (uint)size_w", i32)};
% elif tests and axis == tile.axis:
        const int cell_${axis.name} = in_${axis.name} + ${times(tap, axis.dilation)};
% endif
        ${each_tap(inner, f"at_{axis.name}", count, tests)}\
    }
</%def>\
## One tap of every window. In a narrow group, it is the tap of the channel `in_group`.
<%def name="take(count, in_group, cells)">\
% if w:
    const int tap = ${plus(times(tap_number(tile.axes), tile.group), in_group)};
% endif
    ${fold.fetch(count)}\
% for r, cell in enumerate(cells):
    ${fold.step(r, f"cell{cell}{tile.swizzles[in_group]}")}\
% endfor
</%def>\
<%def name="tap_number(axes)" filter="trim" buffered="True">
${plus(times(tap_number(axes[:-1]), axes[-1].taps), f"tap_{axes[-1].name}") if axes else 0}
</%def>\
## The vector `shift` cells along the tile's axis from `at`, whose coordinate there is <origin>_<axis>.
<%def name="read(at, origin, shift, count, tests)" buffered="True">\
% if tests and tile.axis:
${window.is_inside(tile.axis, plus(f"{origin}_{tile.axis.name}", shift))} \
? (${vector(plus(at, x.offset(tile.axis.name, shift)), count, tests)}) : ${fold.identity()}\
% else:
${vector(plus(at, x.offset(tile.axis.name, shift)) if shift else at, count, tests)}\
% endif
</%def>\
<%def name="vector(at, count, tests)" buffered="True">\
% if tile.along == "w" and tests == "cells":
read_inside(${at}, inside, ${fold.identity()}, x, x_low, x_high)\
% elif tile.along == "w":
inside ? ${window.line(x, v, at, tile.axes[-1].stride)} : ${fold.identity()}\
% elif x.is_unit("channel"):
${v.convert(x.read_at(at, v.width, "channel", count), x.type)}\
% elif x.is_broadcast("channel"):
(${v})(${x.read_at(at, 1, "channel")})\
% else:
${v.convert(x.read_from(at, v.width, "channel", "channel", count), x.type)}\
% endif
</%def>\
<%def name="store(count)">\
    ${fold.finish()}\
    ${epilogue.statements(v.width, tile.along, count, {"y": "y", "place": "place"}, **tile.output("r"))}
</%def>\
## Several windows at once hop through memory in a way that a CPU's prefetcher cannot follow.
<%def name="prefetch()">\
% for r in range(ahead, ahead + tile.pixels):
    ${epilogue.prefetch(0, **tile.output(r))}
% endfor
% for cells in tile.first_read_by(ahead):
    % if tile.along == "w" or x.is_unit("channel"):
    prefetch_${x.type.tag}x1(${tile.moved(x, "corner", cells)});
    % else:
    prefetch_${x.type.tag}x1(${tile.moved(x, plus("corner", x.offset("channel", "channel")), cells)});
    % endif
% endfor
</%def>\
