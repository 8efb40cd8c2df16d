## The last launch for a gradient in which several work-groups have a share.
<%page args="kernel, width, index, shares, out"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Adds the shares of each element in a fixed order, and keeps what the additions round off.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${shares.type.vector(width)} sum = 0, lost = 0;
        for (${index} term = 0; term < terms; term++) {
            const ${shares.type.vector(width)} before = sum, added = ${shares.read(width, "col", count)} + lost;
            sum += added;
            lost = rounded_off_${shares.type.vector(width).tag}(sum, before, added);
        }
        ${out.write(out.type.vector(width).convert("sum", shares.type), width, "col", count)}\
    </%stream:each_vector>
}
