<%namespace name="team" file="/reduce/teams/${context['nest'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
${team.extensions() if nest.team == "sub_group" else ""}\
// Vectors of ${nest.width} lie along the reduced axis. A block is ${"a split of " * nest.is_split}one row, and its team is ${team.summary()}.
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
% if stages.sweep:
        ${stages.carry.statements(1, "row", None, stages.results("{}_whole", 1), stages.carried_names)}
% endif
% if stages.finish.sinks:
        if (member == 0) {
            ${stages.finish.statements(1, "row", None, stages.results("{}_whole", 1))}
        }
% endif
% if stages.sweep:

        <%self:each_vector label="sweep_" has_runs="${stages.sweep_has_runs}" unroll="${1}" steady="${stages.steady}" args="n, lanes, position">\
            ${stages.sweep.statements(nest.width, "k", lanes, stages.swept("({vector})({name})", position.format("k"), nest.width) | stages.steady_names)}\
        </%self:each_vector>\
% endif
    </%team:each_block>
}

<%def name="reduce_row()">\
% for r in stages.reducers:
    ${r.struct(nest.width)} ${r.name} = ${r.call("start", nest.width)}();
% endfor
    <%team:unless_idle>\
        <%self:each_vector label="" has_runs="${stages.read_has_runs}" unroll="${nest.unroll}" args="n, lanes, position">\
## Every cache line: not all processors fetch a line's neighbour along with it.
% if nest.prefetch and n == nest.unroll:
    % for source in (source for source in stages.read.sources if source.is_unit("k")):
        % for line in range(0, n * nest.width * source.type.size, 64):
            prefetch_${source.type.tag}x1(${source.at()} + ${(nest.prefetch + line) // source.type.size});
        % endfor
    % endfor
% endif
            ${steps.absorb(n, "k", lanes, "step", position)}\
        </%self:each_vector>\
    </%team:unless_idle>

% for r in stages.reducers:
    % if r.folds_at_once and nest.width > 1:
    ${r.struct(1)} ${r.name}_whole = ${r.call("fold", nest.width)}(${r.name});
    % else:
        % for swizzle in nest.folds:
    ${r.name} = ${r.call("merge", nest.width)}(${r.name}, ${r.swizzled(swizzle, nest.width)});
        % endfor
    ${r.struct(1)} ${r.name}_whole = ${r.swizzled(".s0" * (nest.width > 1), 1)};
    % endif
% endfor
</%def>

## Runs its body for this member's vectors, `n` at a time. Where the reduced axes do not merge into one stride,
## a row is several runs: `abreast` members share a run, and the rest of the team takes the next ones.
## The `steady` sources are read once for each run.
<%def name="each_vector(label, has_runs, unroll, steady=())">\
% if has_runs:
    for (${nest.index} run = ${f"begin / {label}run_size + " * nest.is_split}member / min(members, ${label}abreast); run * ${label}run_size < ${"end" if nest.is_split else f"{label}size"};
        run += max(1, members / ${label}abreast)) {
        const int step = min(members, ${label}abreast) * ${nest.width};
        const ${nest.index} passed = run * ${label}run_size;
    % if nest.is_split:
        const ${nest.index} stop = min(end - passed, ${label}run_size);
        ${nest.index} k = max(begin, passed) - passed + member * ${nest.width} % step;
    % else:
        const ${nest.index} stop = ${label}run_size;
        ${nest.index} k = member * ${nest.width} % step;
    % endif
% else:
    ${f"if ({label}size) " * bool(steady)}{
        const int step = members * ${nest.width};
        const ${nest.index} stop = ${"end" if nest.is_split else f"{label}size"};
        ${nest.index} k = ${"begin + " * nest.is_split}member * ${nest.width};
% endif
% for source in steady:
        const ${source.type.vector(nest.width)} ${source.name}_value = ${source.read(nest.width, "k")};
% endfor
% if unroll > 1:
        for (; k + ${unroll - 1} * step + ${nest.width} <= stop; k += ${unroll} * step) {
            ${caller.body(n=unroll, lanes=None, position=nest.position(has_runs))}
        }
% endif
% if unroll > 1 and nest.batches_rest:
        if (k + ${nest.width} <= stop) {
            const int rest = (stop - k) / step & ${unroll - 1};
            ${caller.body(n="rest", lanes=None, position=nest.position(has_runs))}
            k += rest * step;
        }
% else:
        for (; k + ${nest.width} <= stop; k += step) {
            ${caller.body(n=1, lanes=None, position=nest.position(has_runs))}
        }
% endif
% if nest.width > 1:
        if (k < stop) {
            const int lanes = stop - k;
            ${caller.body(n=1, lanes="lanes", position=nest.position(has_runs))}
        }
% endif
    }\
</%def>
