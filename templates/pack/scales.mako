## Moves scales between two files of layouts/, whose defs layouts/panels.mako lists. The stream's width is 1.
## With `transposes`, the source's rows are adjacent in memory, and a step takes a vector `v` of them.
<%page args="kernel, source_file, sink_file, scale_type, v, transposes"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="rules" file="/quantize/rules.mako"/>\
<%namespace name="source" file="${context['source_file']}"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
// Writes a weight's scales in another layout, rounded to ${scale_type.name}. Padding rows get zero.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
% if transposes:
        const int first_n = col * ${v.width}, group = row;
        ${source.find_extremes()}
        for (int n = first_n; n < min(first_n + ${v.width}, padded_n); n++) {
            ${move_scale()}
        }\
% else:
        const int n = row, group = col;
        ${move_scale()}\
% endif
    </%stream:each_vector>
}
<%def name="move_scale()">\
    float rounded = 0;
    if (n < N) {
        ${source.find_scale("n", "group")}
        ${rules.check_scale(scale_type, "scale")}\
        rounded = saturated_${scale_type.tag}x1(scale);
    }
    ${sink.write_scale("rounded", "n", "group")}\
</%def>\
