<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="source" file="${context['source_file']}"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
${source.functions()}
// Writes a weight's codes in another layout, ${strip} row(s) by ${width} values of k at a time.
// Between the layouts, a word holds the codes of four adjacent k, one in each byte.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${sink.write_strip(source.words, f"row * {strip}", "col", count)}\
    </%stream:each_vector>
}
