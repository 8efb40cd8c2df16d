## `quantize` along an axis that is not the fastest. `x` and `q` are seen along outer, depth and col.
<%page args="kernel, x, q, scales, v, to, truncates, width, index"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="rules" file="rules.mako"/>\
// Quantizes groups that lie across memory to ${to.name}, ${width} neighbouring groups at a time.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const ${index} outer = row / groups, group = row % groups;
        const long first = group * group_size, last = min(first + group_size, length);
        ${v.mask} largest = 0;
        for (long depth = first; depth < last; depth++) {
            const ${v} values = ${v.convert(x.read(width, "col", count), x.type)};
            largest = max(largest, magnitude_bits_${v.tag}(values));
        }
        ${rules.scale(v, to)}
        ${scales.write("scale", width, "col", count)}
        for (long depth = first; depth < last; depth++) {
            const ${v} values = ${v.convert(x.read(width, "col", count), x.type)};
            ${rules.quotient(v)}
            const uchar${v.suffix} codes = convert_uchar${v.suffix}(${rules.code(v, to, "quotient", truncates)});
            ${q.write("codes", width, "col", count)}
        }\
    </%stream:each_vector>
}
