## A row of the stream is a sequence. It also takes the arguments of cell.mako.
<%page args="kernel"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="cells" file="cell.mako"/>\
// The cell of a recurrent layer, at one step.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">${cells.compute(count)}</%stream:each_vector>
}
