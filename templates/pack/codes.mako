<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="source" file="${context['source_file']}"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
${source.functions()}
// Writes a weight's codes in another layout, ${strip} row(s) by ${v.width} values of k at a time.
// Between the layouts, a word holds the codes of four adjacent k, one in each byte.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
% if transposes:
        const ${index} first_n = col * ${strip}, first_k = row * ${v.width};
        ${source.transpose_strip()}\
        ${sink.write_strip(source.words, "first_n", "first_k", "length - first_k")}\
% else:
        ${sink.write_strip(source.words, f"row * {strip}", "col", count)}\
% endif
    </%stream:each_vector>
}
