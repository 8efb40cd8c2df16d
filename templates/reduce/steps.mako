## The moves that both directions of a reduction make.

## Reads `n` vectors along `axis`, `step` apart on the reduced axis from `k` on, and merges them into the states.
## `n` is a number, or the name of a C variable that is less than the unroll factor.
## `state` formats a reducer's name as its variable. With `lanes`, only that many are read.
## `position` is the C text of where a vector's lanes stand among the reduced elements, from its coordinate {}.
<%def name="absorb(n, axis, lanes, step, position, state='{}')">\
% if stages.resumes:
    ${stages.read.statements(nest.width, axis, lanes, declares=stages.state_names)}
% else:
    % for r in stages.reducers:
    ${r.type.vector(nest.width)} ${r.name}_values[${nest.unroll if isinstance(n, str) else n}];
    % endfor
    % if n != 1:
    #pragma unroll
    for (int i = 0; i < ${nest.unroll}; i++) ${f"if (i < {n}) " * isinstance(n, str)}{
        ${read("i", axis, lanes, "k + i" if step == "1" else f"k + i * {step}", position)}
    }
    % else:
    ${read("0", axis, lanes, "k", position)}
    % endif
% endif
% for r in stages.reducers:
    % if lanes and axis == "k":
    const ${r.struct(nest.width)} ${r.name}_next = ${merged(r, n, step, position, state)};
        % for field, scalar in r.fields.items():
    ${r.name}.${field} = ${_is_read(scalar.vector(nest.width).mask, lanes)} ? ${r.name}_next.${field} : ${r.name}.${field};
        % endfor
    % else:
    ${state.format(r.name)} = ${merged(r, n, step, position, state)};
    % endif
% endfor
</%def>

<%def name="read(i, axis, lanes, k, position, **coordinates)">\
    ${stages.read.statements(nest.width, axis, lanes, stages.located(position.format(k), nest.width), stages.value_names, k=k, **coordinates)}
% for r in stages.reducers:
    ${r.name}_values[${i}] = ${r.name}_value;${"" if loop.last else "\n"}\
% endfor
</%def>

<%def name="merged(r, n, step, position, state)">\
${r.call("merge", nest.width)}(${state.format(r.name)}, \
% if stages.resumes:
${r.call("state", nest.width)}(${", ".join(f"{r.name}_{field}" for field in r.fields)}))\
% elif r.is_positional:
${r.call("of", nest.width)}(${r.name}_values, ${n}, convert_${i64.vector(nest.width)}(${position.format("k")}), ${step}))\
% else:
${r.call("of", nest.width)}(${r.name}_values, ${n}))\
% endif
</%def>

<%def name="_is_read(mask, lanes)">${mask.lane_numbers} < (${mask})(${lanes})</%def>

## Merges the states of a team through local memory, and leaves the result with every member.
## Member m keeps its state in slot `own`, and member m + 1 in slot `own + apart`.
<%def name="merge_by_halves(width, state, apart, barrier)">\
% for r in stages.reducers:
    ${r.name}_shared[own] = ${state.format(r.name)};
% endfor
    for (int reach = members / 2; reach > 0; reach /= 2) {
        ${barrier}(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
% for r in stages.reducers:
            ${r.name}_shared[own] = ${r.call("merge", width)}(${r.name}_shared[own], ${r.name}_shared[own + reach * ${apart}]);
% endfor
        }
    }
    ${barrier}(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // what follows may overwrite the input
% for r in stages.reducers:
    ${state.format(r.name)} = ${r.name}_shared[own - member * ${apart}];
% endfor
</%def>

<%def name="declare_shared()">\
% for r in stages.reducers:
    local ${r.struct(nest.width if nest.across else 1)} ${r.name}_shared[${kernel.local_size[0]}];
% endfor
</%def>
