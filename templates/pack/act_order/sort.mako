## Fills a packed weight's order and places from `g_idx`, seen along k. The stream has a column for each group.
<%page args="kernel, g_idx"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="/pack/panels.mako"/>\
// Lists each group's elements in their order. What a group lacks, or has too many of, is marked with -1.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        int next = col * group_size;
        const int last = next + min(group_size, length - next);
        for (int k = 0; k < length; k++) {
            const long group = ${g_idx.read(1, "k")};
            if (group == col && next < last) {
                ${panels.order("next", "")} = k;
                ${panels.place("k", "")} = next++;
            } else if (clamp(group, 0L, w_groups - 1L) == col) {
                ${panels.place("k", "")} = -1;
                *uneven_groups = 1;  // a short group leaves such an element too
            }
        }
        for (; next < last; next++) ${panels.order("next", "")} = -1;\
    </%stream:each_vector>
}
