## A row of the stream is one system. `solved` holds the unknowns before they are rounded to the type of `x`.
<%page args="kernel, a, b, solved, x, v, is_upper, has_unit_diagonal"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Solves a @ x = b by ${"back" if is_upper else "forward"} substitution.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        for (int known = 0; known < N; known++) {
            const int i = ${"N - 1 - known" if is_upper else "known"}, end = ${"N" if is_upper else "i"};
            ${v} sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;  // four, so that the additions overlap
            int j = ${"i + 1" if is_upper else 0};
            for (; j + 4 <= end; j += 4) {
% for n in range(4):
                sum${n} += ${term(plus("j", n), count)};
% endfor
            }
            for (; j < end; j++) sum0 += ${term("j", count)};
            const ${v} rest = ${v.convert(b.read(v.width, "col", count), b.type)} - ((sum0 + sum1) + (sum2 + sum3));
            const ${v} unknown = rest${"" if has_unit_diagonal else f" / {a.read(1, 'j', j='i')}"};
            ${solved.write("unknown", v.width, "col", count)}
            ${x.write(v.of(x.type).convert("unknown", v.scalar), v.width, "col", count)}
        }\
    </%stream:each_vector>
}
<%def name="term(j, count)">${a.read(1, "j", j=j)} * ${solved.read(v.width, "col", count, i=j)}</%def>\
