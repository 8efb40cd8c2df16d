## Runs before tables.mako, and takes the same arguments. The gradient's tables need the totals of other outputs.
<%page args="kernel, rule_file, geometry, parameters, axes, real"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="rule" file="${context['rule_file']}"/>\
${rule.functions(", ".join(parameters), ", ".join(geometry))}
// Sums the weights of each output along an axis.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
% for axis in axes:
        if (col < outputs_${axis}) {
            ${add_up(axis, ", ".join(f"{name}_{axis}" for name in geometry))}
        }
% endfor
    </%stream:each_vector>
}
<%def name="add_up(axis, arguments)">\
    const int last = upper_cell(col, ${arguments});
    ${real.c} total = 0;
    for (int cell = lower_cell(col, ${arguments}); cell <= last; cell++) {
        total += weight_of(col, cell, ${arguments});
    }
    totals_${axis}[col] = total == 0 ? 1 : total;\
</%def>\
