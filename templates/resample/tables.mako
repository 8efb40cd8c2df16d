## Fills the table of each of `axes` by the rule in `rule_file`, whose numbers are named in `geometry` and
## declared in `parameters`. If it `is_normalized`, totals.mako has run.
<%page args="kernel, rule_file, geometry, parameters, axes, is_backward, real, is_weighted, is_normalized"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="rule" file="${context['rule_file']}"/>\
${rule.functions(", ".join(parameters), ", ".join(geometry))}
% if is_backward:
// Lists, for each cell of an axis, the outputs of the forward op that read it.
% else:
// Lists, for each output along an axis, the cells that it reads.
% endif
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
% for axis in axes:
        if (col < entries_${axis}) {
    % for name, parameter in zip(geometry, parameters):
            const ${parameter} = ${name}_${axis};
    % endfor
            ${(readers if is_backward else cells)(axis, ", ".join(geometry))}\
            firsts_${axis}[col] = first;
            counts_${axis}[col] = taps;
    % if is_weighted:
            for (int tap = 0; tap < most_taps_${axis}; tap++) {
                const int ${"output" if is_backward else "cell"} = first + tap;
                weights_${axis}[tap * entries_${axis} + col] = \
tap < taps ? weight_of(output, cell, ${", ".join(geometry)})${f" / totals_{axis}[output]" if is_normalized else ""} : 0;
            }
    % endif
        }
% endfor
    </%stream:each_vector>
}
<%def name="cells(axis, arguments)">\
    const int output = min((int)col, outputs - 1);
    const int first = lower_cell(output, ${arguments});
    const int taps = upper_cell(output, ${arguments}) - first + 1;
</%def>\
## Only the forward rule knows how it rounds, so its inverse is searched for, from a guess that is a window off at most.
<%def name="readers(axis, arguments)">\
    const int cell = min((int)col, size - 1);
    int first = (long)cell * outputs / size;
    while (first > 0 && upper_cell(first - 1, ${arguments}) >= cell) first--;
    while (first < outputs && upper_cell(first, ${arguments}) < cell) first++;
    int end = first;
    while (end < outputs && lower_cell(end, ${arguments}) <= cell) end++;
% if "dilation" in geometry:
    while (step > 1 && first < end && (cell - lower_cell(first, ${arguments})) % dilation) first++;
    const int taps = first < end ? (end - first - 1) / step + 1 : 0;
% else:
    const int taps = min(end - first, most_taps_${axis});
% endif
</%def>\
