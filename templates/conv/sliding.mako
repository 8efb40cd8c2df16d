<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="window" file="window.mako"/>\
<%namespace name="fold" file="${context['fold_file']}"/>\
% if along == "w":
// The cells at `p` whose lanes are `inside`. Only at the two ends of the array are they read one by one.
INLINE ${v} read_inside(global const ${x.type.stored} *p, ${v.mask} inside, global const ${x.type.stored} *x, long x_low, long x_high) {
    if (p - x >= x_low && p - x <= x_high - ${v.width * axes[-1].stride}) return inside ? ${line("p")} : ${fold.identity()};
    ${v.mask.scalar.c} wanted[${v.width}];
    ${v.scalar.c} cells[${v.width}];
    ${v.mask.vstore("inside", "wanted")};
    #pragma nounroll
    for (int i = 0; i < ${v.width}; i++) cells[i] = wanted[i] ? ${x.type.vector(1).load(f"p + {window.times('i', axes[-1].stride)}")} : 0;
    return inside ? ${v.vload("cells")} : ${fold.identity()};
}

% endif
// ${fold.title()}, ${v.width} ${"pixels of a line" if along == "w" else "channels"} at a time.
//
//     +--+--+--+--+--+--+
//     |  |  |  |  |  |  |    ${pixels} neighbouring window(s) share their loads;
//     +--+--+--+--+--+--+    only those that touch the padding test where they read
//     |  |r0|r1|r2|r3|  |
//     +--+--+--+--+--+--+
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${window.digits("row", [f"tile_{name}" for name in row_axes], [f"tiles_{name}" for name in row_axes[1:]])}\
        const int image = tile_image, channel = ${"col" if along == "channel" else "tile_channel"};
% for axis in axes:
        const int out_${axis.name} = ${"col" if axis.name == along else window.times(f"tile_{axis.name}", pixels if axis == tile else 1)};
        const int in_${axis.name} = ${window.corner(axis, f"out_{axis.name}")};
% endfor
% if along == "w":
        const ${v.of(i32)} lanes_w = in_w + ${window.times(v.of(i32).lane_numbers, axes[-1].stride)};
% endif
        ${v} ${", ".join(f"result{r} = {fold.identity()}" for r in range(pixels))};
% if ahead:
        ${prefetch()}\
% endif
        if (${is_interior()}) {
            ${each_tap(tap_order, count, is_careful=False)}\
        } else {
            ${each_tap(tap_order, count, is_careful=True)}\
        }
        const ${v} results[] = {${", ".join(f"result{r}" for r in range(pixels))}};
        #pragma ${"nounroll" if count else "unroll"}
        for (int r = 0; r < ${pixels}; r++) {
            if (${f"out_{tile.name} + r < tile_outputs" if pixels > 1 else "true"}) {
                const ${v} y = ${fold.finish("results[r]", "r")};
                ${epilogue.statements(v.width, along, count, {"y": "y"}, **{axis.name: f"out_{axis.name}" + " + r" * (axis == tile) for axis in axes})}
            }
        }\
    </%stream:each_vector>
}
## Loops over the taps along the axes `left`. Along the tile's axis, each cell is read once for all its windows.
<%def name="each_tap(left, count, is_careful)">\
% if not left:
    % for r in range(pixels):
    const ${v} cell${r} = ${read(count, is_careful, tile and f"cell_{tile.name} + {r * tile.stride}")};
    % endfor
    % for member in range(len(members)):
    {
        ${take(count, member, range(pixels))}\
    }
    % endfor
% elif left[0] == tile and shared_cells:
    % for offset in shared_cells:
    const ${v} cell${offset} = ${read(count, is_careful, f"in_{tile.name} + {offset}")};
    % endfor
    % for member, tap in ((member, tap) for member in range(len(members)) for tap in range(tile.taps)):
    {
        const int tap_${tile.name} = ${tap};
        ${take(count, member, [r * tile.stride + tap * tile.dilation for r in range(pixels)])}\
    }
    % endfor
% else:
    #pragma ${"nounroll" if is_careful or left[0] not in unrolled else "unroll"}
    for (int tap_${left[0].name} = 0; tap_${left[0].name} < ${left[0].taps}; tap_${left[0].name}++) {
        const int cell_${left[0].name} = in_${left[0].name} + ${window.times(f"tap_{left[0].name}", left[0].dilation)};
    % if left[0].name == along:
        const ${v.mask} inside = ${v.mask.convert(f"as_{v.of(u32)}(lanes_w + (cell_w - in_w)) < (uint)size_w", i32)};
    % endif
        ${each_tap(left[1:], count, is_careful)}\
    }
% endif
</%def>\
## One tap of every window. In a narrow group, it is the tap of one `member` channel.
<%def name="take(count, member, cells)">\
% if w:
    const int tap = ${f"({tap_number(axes)}) * {len(members)} + {member}" if members[member] else tap_number(axes)};
% endif
    ${fold.fetch(count)}\
% for r, cell in enumerate(cells):
    ${fold.step(f"result{r}", f"cell{cell}{members[member]}")}
% endfor
</%def>\
<%def name="tap_number(axes)" filter="trim" buffered="True">
${f"({tap_number(axes[:-1])}) * {axes[-1].taps} + " if axes[:-1] else ""}tap_${axes[-1].name}
</%def>\
## The vector at `place` along the tile's axis, and at the loops' cells along the others.
<%def name="read(count, is_careful, place)" buffered="True">\
${read_at(count, is_careful, {axis.name: place if axis == tile else f"cell_{axis.name}" for axis in axes})}\
</%def>\
<%def name="read_at(count, is_careful, cell)" buffered="True">\
% if is_careful and tile:
(${" && ".join(window.is_inside(axis, cell[axis.name]) for axis in axes if axis.name != along)} ? \
% endif
% if along == "channel":
${v.convert(x.read(v.width, along, count, **cell), x.type)}\
% elif is_careful:
read_inside(${x.at(**cell)}, inside, x, x_low, x_high)\
% else:
(inside ? ${line(x.at(**cell))} : ${fold.identity()})\
% endif
% if is_careful and tile:
 : ${fold.identity()})\
% endif
</%def>\
## Several windows at once hop through memory in a way that a CPU's prefetcher cannot follow.
<%def name="prefetch()">\
% for r in range(ahead, ahead + pixels):
    ${epilogue.prefetch(0, **{axis.name: f"out_{axis.name}" + f" + {r}" * (axis == tile) for axis in axes})}
% endfor
% for cell in prefetched:
    prefetch_${x.type.tag}x1(${x.at(**{axis.name: f"in_{axis.name} + {offset}" for axis, offset in zip(axes, cell)})});
% endfor
</%def>\
## Whether no window of the tile touches the padding, but for lanes that a mask takes out.
<%def name="is_interior()" filter="trim" buffered="True">
${" && ".join(window.is_inside(axis, f"in_{axis.name}", axis.reach + (pixels - 1) * axis.stride * (axis == tile)) for axis in axes if axis.name != along) or "true"}\
% if along == "w":
 && is_forward && ${x.at(**{axis.name: f"in_{axis.name}" for axis in axes})} - x >= x_low\
 && ${x.at(**{axis.name: f"in_{axis.name} + {axis.reach - 1 + (pixels - 1) * axis.stride * (axis == tile)}" for axis in axes})} - x <= x_high - ${v.width * axes[-1].stride}
% endif
</%def>\
<%def name="line(pointer)" buffered="True">${v.convert(window.every(v.of(x.type), pointer, axes[-1].stride), x.type)}</%def>\
