## The gradient of max pooling on a CPU. A plane has at most `cells` cells, and `axes` are those of the window.
<%page args="kernel, x, places, epilogue, v, axes, cells, checked"/>\
<%namespace name="window" file="/conv/window.mako"/>\
<%namespace name="indices" file="indices.mako"/>\
// Adds each gradient to the cell of its place, in a private copy of the plane, and then writes that out.
${kernel.signature} {
    ${kernel.pointers}

    ${v.scalar.c} plane[${cells + 2 * v.width}];  // the gradients that count for nothing go past the last cell
    const int size = ${" * ".join(f"size_{axis.name}" for axis in axes)};
% if checked:
    ${v.of(i32)} strays = 0;
% endif
    const long first_plane = get_global_id(0) * item_planes;
    for (long number = first_plane; number < min(first_plane + item_planes, planes); number++) {
        const int image = number / channels, channel = number % channels;
        for (int cell = 0; cell < size + ${v.width}; cell += ${v.width}) {
            ${v.vstore(v.constant(0), "plane + cell")};
        }
        <%self:each_vector extent="outputs" args="count">${scatter(v.of(i32), count)}</%self:each_vector>
        <%self:each_vector extent="size" args="count">\
            const ${v} y = ${v.vload(plus("plane", window.place(axes, "size")))};
            ${epilogue.statements(v.width, "w", count, {"y": "y"})}\
        </%self:each_vector>
    }
% if checked:
    if (has_true_${v.of(i32).tag}(strays)) *bad_index = 1;
% endif
}
<%def name="each_vector(extent)">\
% for axis in axes[:-1]:
    for (int ${axis.name} = 0; ${axis.name} < ${extent}_${axis.name}; ${axis.name}++)
% endfor
    {
        int w = 0;
        for (; w <= ${extent}_w - ${v.width}; w += ${v.width}) {
            ${caller.body(count=None)}
        }
        if (w < ${extent}_w) {
            const int count = ${extent}_w - w;
            ${caller.body(count="count")}
        }
    }\
</%def>\
<%def name="scatter(ints, count)">\
    ${indices.read_places(ints, "w", count)}\
% if checked:
    strays |= is_stray;
% endif
    const ${ints} targets = is_inside ? place : size + ${ints.lane_numbers};
    const ${v} gradients = ${v.convert(x.read(v.width, "w", count), x.type)};
% for lane in range(v.width):
    plane[${ints.lane("targets", lane)}] += ${v.lane("gradients", lane)};
% endfor
</%def>\
