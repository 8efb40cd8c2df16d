## Moves all of a format's planes between two files of layouts/. The stream's width is 1.
<%page args="kernel, source_file, sink_file"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="source" file="${context['source_file']}"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
// Writes a weight's scales, minimums and zeros in another layout, bit for bit. Padding rows get zeros.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int n = row, group = col;
        ${sink.write_entries(source.entry)}\
    </%stream:each_vector>
}
