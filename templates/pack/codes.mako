## Moves codes between two files of layouts/, whose defs layouts/panels.mako lists. `v` holds whole quads of one group.
## With `transposes`, the source's rows are adjacent in memory, and the stream's columns count strips.
<%page args="kernel, source_file, sink_file, strip, v, transposes"/>\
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
        const int first_n = ${times("col", strip)}, first_k = row * ${v.width};
        ${source.transpose_strip()}\
        ${sink.write_strip(source.words, "length - first_k")}\
% else:
        const int first_n = ${times("row", strip)}, first_k = col;
        ${sink.write_strip(source.words, count)}\
% endif
    </%stream:each_vector>
}
