<%namespace name="team" file="/reduce/teams/${context['tiling'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
${team.extensions() if tiling.team == "sub_group" else ""}\
// Vectors of ${tiling.width} lie along the reduced axis. A tile is ${"a part of " * tiling.is_split}one row, and its team is ${team.summary()}.
//
//     row  | member 0 | member 1 | ... | member 0 | member 1 | ... |tail|  ->  one state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_tile>\
% if tiling.is_split:
        const ${tiling.index} row = tile % rows, part = tile / rows;
        const ${tiling.index} begin = part * part_size, end = min(begin + part_size, size);
% else:
        const ${tiling.index} row = tile;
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
            ${stages.sweep.statements(tiling.width, "k", lanes, stages.swept("({vector})({name})", position.format("k"), tiling.width) | stages.steady_names)}\
        </%self:each_vector>\
% endif
    </%team:each_tile>
}

<%def name="reduce_row()">\
% for r in stages.reducers:
    ${r.struct(tiling.width)} ${r.name} = ${r.call("start", tiling.width)}();
% endfor
    <%team:unless_idle>\
        <%self:each_vector label="" has_runs="${stages.read_has_runs}" unroll="${tiling.unroll}" args="n, lanes, position">\
## Every cache line: not all processors fetch a line's neighbour along with it.
% if tiling.prefetch and n == tiling.unroll:
    % for source in (source for source in stages.read.sources if source.is_unit("k")):
        % for line in range(0, n * tiling.width * source.type.size, 64):
            prefetch_${source.type.tag}x1(${source.at()} + ${(tiling.prefetch + line) // source.type.size});
        % endfor
    % endfor
% endif
            ${steps.absorb(n, "k", lanes, "step", position)}\
        </%self:each_vector>\
    </%team:unless_idle>

% for r in stages.reducers:
    % if r.folds_at_once and tiling.width > 1:
    ${r.struct(1)} ${r.name}_whole = ${r.call("fold", tiling.width)}(${r.name});
    % else:
        % for swizzle in tiling.folds:
    ${r.name} = ${r.call("merge", tiling.width)}(${r.name}, ${r.swizzled(swizzle, tiling.width)});
        % endfor
    ${r.struct(1)} ${r.name}_whole = ${r.swizzled(".s0" * (tiling.width > 1), 1)};
    % endif
% endfor
</%def>

## Runs its body for this member's vectors, `n` at a time. Where the reduced axes do not merge into one stride,
## a row is several runs: `abreast` members share a run, and the rest of the team takes the next ones.
## The `steady` sources are read once for each run.
<%def name="each_vector(label, has_runs, unroll, steady=())">\
% if has_runs:
    for (${tiling.index} run = ${f"begin / {label}run_size + " * tiling.is_split}member / min(members, ${label}abreast); run * ${label}run_size < ${"end" if tiling.is_split else f"{label}size"};
        run += max(1, members / ${label}abreast)) {
        const int step = min(members, ${label}abreast) * ${tiling.width};
        const ${tiling.index} passed = run * ${label}run_size;
    % if tiling.is_split:
        const ${tiling.index} stop = min(end - passed, ${label}run_size);
        ${tiling.index} k = max(begin, passed) - passed + member * ${tiling.width} % step;
    % else:
        const ${tiling.index} stop = ${label}run_size;
        ${tiling.index} k = member * ${tiling.width} % step;
    % endif
% else:
    ${f"if ({label}size) " * bool(steady)}{
        const int step = members * ${tiling.width};
        const ${tiling.index} stop = ${"end" if tiling.is_split else f"{label}size"};
        ${tiling.index} k = ${"begin + " * tiling.is_split}member * ${tiling.width};
% endif
% for source in steady:
        const ${source.type.vector(tiling.width)} ${source.name}_value = ${source.read(tiling.width, "k")};
% endfor
% if unroll > 1:
        for (; k + ${unroll - 1} * step + ${tiling.width} <= stop; k += ${unroll} * step) {
            ${caller.body(n=unroll, lanes=None, position=tiling.position(has_runs))}
        }
% endif
% if unroll > 1 and tiling.batches_rest:
        if (k + ${tiling.width} <= stop) {
            const int rest = (stop - k) / step & ${unroll - 1};
            ${caller.body(n="rest", lanes=None, position=tiling.position(has_runs))}
            k += rest * step;
        }
% else:
        for (; k + ${tiling.width} <= stop; k += step) {
            ${caller.body(n=1, lanes=None, position=tiling.position(has_runs))}
        }
% endif
% if tiling.width > 1:
        if (k < stop) {
            const int lanes = stop - k;
            ${caller.body(n=1, lanes="lanes", position=tiling.position(has_runs))}
        }
% endif
    }\
</%def>
