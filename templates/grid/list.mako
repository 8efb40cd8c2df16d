## A row of the stream is an image, and a column is a point. The vectors have one lane.
<%page args="kernel, sampler, cell_table, weight_table"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="taps" file="taps.mako"/>\
// Lists the cell and the weight of each tap of each point.
${kernel.signature} {
    ${kernel.pointers}

    ${taps.declare()}
    <%stream:each_vector args="count">\
        const int image = row;
        ${taps.find(count)}\
        <%taps:each_tap>\
            ${cell_table.write("is_inside[slot][tap] ? offsets[slot][tap][0] : outside", 1, "point")}
            ${weight_table.write("weights[slot][tap]", 1, "point")}
        </%taps:each_tap>\
    </%stream:each_vector>
}
