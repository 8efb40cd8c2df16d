## `dequantize`. Vectors lie along `axis`, which is depth or col; one along depth stays within a group.
<%page args="kernel, q, scales, fusion, v, axis, width, index"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Multiplies codes by the scales of their groups.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
% if axis == "depth":
        const ${index} depth = col, outer = row;
        const ${v} scale = ${scales.read(1, "group", group="col / group_size")};
% else:
        const ${index} outer = row / length, depth = row % length;
        const ${v} scale = ${v.convert(scales.read(width, "col", count, group="depth / group_size"), scales.type)};
% endif
        const ${v} value = ${v.convert(q.read(width, axis, count), q.type)} * scale;
        ${fusion.statements(width, axis, count, {"y": "value"})}\
    </%stream:each_vector>
}
