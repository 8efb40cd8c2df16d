## The inverse of sort.mako. The stream has a column for each k.
<%page args="kernel, g_idx"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="/pack/panels.mako"/>\
// Writes the group of each element of a packed weight's rows.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int place = ${panels.place("col")};
        ${g_idx.write("place < 0 ? -1 : place / group_size", 1, "k", k="col")}\
    </%stream:each_vector>
}
