## A reduction whose vectors lie along the reduced axes. It takes any strides, and is fastest where those are adjacent.
<%page args="kernel, nest, stages"/>\
<%namespace name="team" file="/reduce/teams/${context['nest'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
<%namespace name="rescue" file="/reduce/rescue.mako"/>\
<%namespace name="sub_groups" file="/sub_groups.mako"/>\
% if nest.team == "sub_group":
${sub_groups.enable()}\
% endif
// Vectors of ${nest.width} lie along the reduced axis.
// A block is one ${"split of a row" if nest.is_split else "row"}, and its team is ${team.summary()}.
//
//     row  | member 0 | member 1 | ... | member 0 | member 1 | ... |tail|  ->  one state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_block>\
% if nest.is_split:
        const ${nest.index} row = block % rows, split = block / rows;
        const ${nest.index} begin = split * split_size, end = min(begin + split_size, size);
% else:
        const ${nest.index} row = block;
% endif
% if stages.reducers:
        ${reduce_row()}
% endif
        ${team.merge(1, "{}_whole")}
        ${rescue.if_needed(1, "row", None, "{}_whole")}
        ${team.part()}
% if stages.sweep:
        ${stages.carrying(1, "row", None, "{}_whole")}
% endif
% if stages.finish.sinks:
        if (member == 0) {
            ${stages.finishing(1, "row", None, "{}_whole")}
        }
% endif
% if stages.sweep:

        <%self:each_run label="sweep_" has_runs="${stages.sweep_has_runs}" steady="${stages.steady}" args="passed">\
            <%self:each_vector unroll="${1}" args="n, lanes">\
                ${stages.sweeping(nest.width, "k", lanes, "({vector})({name})", nest.position(plus(passed, "k")), True)}
            </%self:each_vector>\
        </%self:each_run>\
% endif
    </%team:each_block>
}

<%def name="reduce_row()">\
% for r in stages.reducers:
    ${r.struct(nest.width)} ${r.name} = ${r.call("start", nest.width)}();
% endfor
    <%team:unless_idle>\
        <%self:each_run label="" has_runs="${stages.read_has_runs}" args="passed">\
            <%self:each_vector unroll="${nest.unroll}" args="n, lanes">\
% if nest.prefetch and n == nest.unroll:
                ${prefetch_batch()}\
% endif
                ${steps.absorb(n, "k", lanes, "step", passed)}\
            </%self:each_vector>\
        </%self:each_run>\
    </%team:unless_idle>

% for r in stages.reducers:
    % if nest.width == 1:
    ${r.struct(1)} ${r.name}_whole = ${r.name};
    % elif r.folds_at_once:
    ${r.struct(1)} ${r.name}_whole = ${r.call("fold", nest.width)}(${r.name});
    % else:
        % for swizzle in nest.folds:
    ${r.name} = ${r.call("merge", nest.width)}(${r.name}, ${r.swizzled(nest.width, swizzle)});
        % endfor
    ${r.struct(1)} ${r.name}_whole = ${r.swizzled(1, ".s0")};
    % endif
% endfor
</%def>

## Every cache line: not all processors fetch a line's neighbour along with it.
<%def name="prefetch_batch()">\
% for source in stages.streamed("k"):
    global const ${source.type.stored} *${source.name}_ahead = ${plus(source.at(), nest.prefetch // source.type.size)};
    % for line in range(0, nest.unroll * nest.width, 64 // source.type.size):
    prefetch_${source.type.tag}x1(${plus(f"{source.name}_ahead", line)});
    % endfor
% endfor
</%def>

## Runs its body with `k`, `step` and `stop` set for this member's vectors. Where the reduced axes do not merge into
## one stride, a row is several runs: `abreast` items share a run, and the rest of the team takes the next ones.
## The `steady` sources are read once for each run.
<%def name="each_run(label, has_runs, steady=())">\
% if has_runs:
    for (${nest.index} run = ${_first_run(label)}; run * ${label}run_size < ${_end(label)}; run += ${_at_once(label)}) {
        const int step = ${times(f"min(team_size, {label}abreast)", nest.width)};
        const ${nest.index} passed = run * ${label}run_size;
    % if nest.is_split:
        const ${nest.index} stop = min(end - passed, ${label}run_size);
        ${nest.index} k = max(begin, passed) - passed + ${times("member", nest.width)} % step;
    % else:
        const ${nest.index} stop = ${label}run_size;
        ${nest.index} k = ${times("member", nest.width)} % step;
    % endif
% else:
    % if steady:
    if (${label}size) {
    % else:
    {
    % endif
        const int step = ${times("team_size", nest.width)};
        const ${nest.index} stop = ${_end(label)};
        ${nest.index} k = ${plus("begin" if nest.is_split else 0, times("member", nest.width))};
% endif
% for source in steady:
        const ${source.type.vector(nest.width)} ${source.name}_value = ${source.read(nest.width, "k")};
% endfor
        ${caller.body(passed="passed" if has_runs else 0)}\
    }\
</%def>

<%def name="_first_run(label)">\
${plus(over("begin" if nest.is_split else 0, f"{label}run_size"), f"member / min(team_size, {label}abreast)")}\
</%def>

<%def name="_at_once(label)">max(1, team_size / ${label}abreast)</%def>

<%def name="_end(label)">${"end" if nest.is_split else f"{label}size"}</%def>

## Runs its body for the vectors of a run, `n` at a time.
<%def name="each_vector(unroll)">\
% if unroll > 1:
    for (; k + ${times("step", unroll - 1)} + ${nest.width} <= stop; k += step * ${unroll}) {
        ${caller.body(n=unroll, lanes=None)}
    }
% endif
% if unroll > 1 and nest.batches_rest:
    if (k + ${nest.width} <= stop) {
        const int rest = (stop - k) / step & ${unroll - 1};
        ${caller.body(n="rest", lanes=None)}\
        k += rest * step;
    }
% else:
    for (; k + ${nest.width} <= stop; k += step) {
        ${caller.body(n=1, lanes=None)}
    }
% endif
% if nest.width > 1:
    if (k < stop) {
        const int lanes = stop - k;
        ${caller.body(n=1, lanes="lanes")}
    }
% endif
</%def>
