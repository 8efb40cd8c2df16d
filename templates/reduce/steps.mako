## The moves that every direction of a reduction makes.
<%page args="kernel, nest, stages"/>

## Reads `n` vectors along `axis`, `step` apart on the reduced axis from `k` on, and merges them into the states.
## `n` is a number, or the name of a C variable that is less than the unroll factor. With `lanes`, only that many
## are read. `passed` counts the reduced elements that come before the one where `k` is zero.
<%def name="absorb(n, axis, lanes, step, passed=0)">\
% if stages.resumes:
    ${stages.read.statements(nest.width, axis, lanes, declares=stages.state_names)}
% else:
    % for r in stages.reducers:
    ${r.type.vector(nest.width)} ${r.name}_values[${nest.unroll if n == "rest" else n}];
    % endfor
    % if n == 1:
    ${read(0, axis, lanes, passed, k="k")}\
    % else:
    #pragma unroll
        % if n == "rest":
    for (int i = 0; i < ${nest.unroll}; i++) if (i < rest) {
        % else:
    for (int i = 0; i < ${nest.unroll}; i++) {
        % endif
        ${read("i", axis, lanes, passed, k=f"k + i * {step}")}\
    }
    % endif
% endif
% for r in stages.reducers:
    % if lanes and axis == "k":
    const ${r.struct(nest.width)} ${r.name}_next = ${merged(r, n, step, nest.position(plus(passed, "k")))};
        % for field, scalar in r.fields.items():
    ${r.name}.${field} = ${_is_read(scalar.vector(nest.width).mask)} ? ${r.name}_next.${field} : ${r.name}.${field};
        % endfor
    % elif r.is_positional and nest.across and nest.batches_rest and not stages.resumes:
    // A later position loses a tie, so far down a column few batches change anything.
    if (k == begin || ${r.call("challenged", nest.width)}(${nest.state.format(r.name)}.best, ${r.name}_values, ${n})) {
        ${nest.state.format(r.name)} = ${merged(r, n, step, nest.position("k"))};
    }
    % else:
    ${nest.state.format(r.name)} = ${merged(r, n, step, nest.position(plus(passed, "k")))};
    % endif
% endfor
</%def>

## Puts one vector in place `i` of each reducer's batch.
<%def name="read(i, axis, lanes, passed, **coordinates)">\
    ${stages.reading(nest.width, axis, lanes, nest.position(plus(passed, coordinates["k"])), **coordinates)}
% for r in stages.reducers:
    ${r.name}_values[${i}] = ${r.name}_value;
% endfor
</%def>

## The state after a batch of `n` values, the first of which stands at `position` among the reduced elements.
<%def name="merged(r, n, step, position)">\
${r.call("merge", nest.width)}(${nest.state.format(r.name)}, \
% if stages.resumes:
${r.call("state", nest.width)}(${", ".join(f"{r.name}_{field}" for field in r.fields)}))\
% elif r.is_positional:
${r.call("of", nest.width)}(${r.name}_values, ${n}, convert_${i64.vector(nest.width)}(${position}), ${step}))\
% else:
${r.call("of", nest.width)}(${r.name}_values, ${n}))\
% endif
</%def>

<%def name="_is_read(mask)">${mask.lane_numbers} < (${mask})(lanes)</%def>

## Merges the states of a team through local memory, and leaves the result with every member.
## Member m keeps its state in slot `own`, and member m + 1 in slot `own + apart`.
<%def name="merge_by_halves(width, state, apart, barrier)">\
% for r in stages.reducers:
    ${r.name}_shared[own] = ${state.format(r.name)};
% endfor
    for (int reach = team_size / 2; reach > 0; reach /= 2) {
        ${barrier}(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            const int other = own + ${times("reach", apart)};
% for r in stages.reducers:
            ${r.name}_shared[own] = ${r.call("merge", width)}(${r.name}_shared[own], ${r.name}_shared[other]);
% endfor
        }
    }
    ${barrier}(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // what follows may overwrite the input
% for r in stages.reducers:
    ${state.format(r.name)} = ${r.name}_shared[own - ${times("member", apart)}];
% endfor
</%def>

<%def name="await_rescue(barrier)">\
% if stages.sweep and stages.rescue_test.roots:
    ${barrier}(CLK_GLOBAL_MEM_FENCE);  // the sweep may overwrite what another member is reading again
% endif
</%def>

<%def name="declare_shared()">\
% for r in stages.reducers:
    local ${r.struct(nest.width if nest.across else 1)} ${r.name}_shared[${kernel.local_size[0]}];
% endfor
</%def>
